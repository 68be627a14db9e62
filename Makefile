# make              builds Bellows, and makes torch_bellows importable from the environment
# make demo         trains a small model beside eager PyTorch
# make test         runs the core's tests, then those in Python
# make sanitize     runs the core's tests under the address and undefined-behaviour sanitizers
# make conformance  compares the operators with eager PyTorch
# make bench        races eager PyTorch, torch.compile and ONNX Runtime
# make lint         checks the style, the layers and the types; `make format` mends what it can
# make wheel        builds a wheel into dist/
# make torch-2.11   builds and tests against that version of PyTorch, in build/torch-2.11
# make clean        removes what was built, but not .venv
#
# The environment is .venv, unless PYTHON names the interpreter of another. PyTorch is installed
# only where there is none. ARGS goes to the demo, pytest, the conformance run or the benchmark.

TORCH ?= torch==2.14.*
JOBS ?= $(shell nproc)

ifdef PYTHON
  python := $(shell $(PYTHON) -c 'import sys; print(sys.executable)')
  ifeq ($(python),)
    $(error PYTHON=$(PYTHON) is not a Python interpreter)
  endif
  bin := $(shell "$(python)" -c 'import sysconfig; print(sysconfig.get_path("scripts"))')
else
  python := $(CURDIR)/.venv/bin/python
  bin := $(CURDIR)/.venv/bin
  environment := .venv/pyvenv.cfg
endif

# Finished steps leave a stamp, and each interpreter has its own.
stamps := build/stamps/$(firstword $(shell echo "$(python)" | cksum))
pip := "$(python)" -m pip --disable-pip-version-check
configure := "$(bin)/cmake" -S . -G Ninja --log-level=WARNING -Wno-unused-cli \
  -DCMAKE_MAKE_PROGRAM="$(bin)/ninja" -DPython_EXECUTABLE="$(python)"
ninja := "$(bin)/ninja" -j $(JOBS)
cpp_files = $(shell find src tests -name '*.h' -o -name '*.cpp')
instruction_sets := $(if $(filter x86_64,$(shell uname -m)),avx512 avx2 default,default)
side_by_side = $(1) & first=$$!; ($(2)); second=$$?; wait $$first && exit $$second

.PHONY: all demo test sanitize conformance bench lint format wheel clean configured core-tools dev-tools
.DELETE_ON_ERROR:
.NOTPARALLEL:

all: configured
	@$(ninja) -C build/dev _C
	@"$(python)" -E scripts/link_package.py

demo: all
	@"$(python)" examples/demo.py $(ARGS)

# The core runs once for each instruction set. One that the processor lacks falls to the next.
# Idle OpenMP threads must sleep, or they take the cores from pytest's other workers.
test: $(stamps)/dev all
	@$(configure) -B build/dev -DBELLOWS_TESTS=ON >/dev/null
	@$(ninja) -C build/dev core_tests
	$(call side_by_side,build/dev/core_tests --gtest_brief=1 --gtest_filter=Pjrt*,\
	  for set in $(instruction_sets); do \
	    ATEN_CPU_CAPABILITY=$$set build/dev/core_tests --gtest_brief=1 --gtest_filter=-Pjrt* || exit; \
	  done)
	OMP_WAIT_POLICY=passive "$(python)" -m pytest tests -n $(JOBS) --maxprocesses 4 \
	  --dist loadfile --no-loadscope-reorder $(ARGS)

# LLVM's headers poison memory that only an instrumented build of its libraries would free again.
sanitize: core-tools
	@$(configure) -B build/sanitize -DCMAKE_BUILD_TYPE=Sanitize -DBELLOWS_TORCH=OFF -DBELLOWS_TESTS=ON
	@$(ninja) -C build/sanitize core_tests
	seq 0 $$((3 * $(JOBS) - 1)) | ASAN_OPTIONS=allow_user_poisoning=0 UBSAN_OPTIONS=print_stacktrace=1 \
	  LSAN_OPTIONS=suppressions=tests/core/known_leaks.txt GTEST_TOTAL_SHARDS=$$((3 * $(JOBS))) \
	  xargs -P $(JOBS) -I {} env GTEST_SHARD_INDEX={} build/sanitize/core_tests --gtest_brief=1

conformance: $(stamps)/dev all
	"$(python)" -m tests.conformance $(ARGS)

bench: $(stamps)/bench all
	"$(python)" bench/race.py --engines bellows,captured,inductor $(ARGS)
	$(if $(ARGS),,"$(python)" bench/jagged.py)
	$(if $(ARGS),,"$(python)" bench/race.py --workloads bench/full_size.py --engines bellows --steps 8)
	$(if $(ARGS),,"$(python)" bench/serve.py)
	$(if $(ARGS),,"$(python)" bench/idioms.py)

lint: $(stamps)/dev configured
	@$(configure) -B build/dev -DBELLOWS_TESTS=ON >/dev/null
	@"$(bin)/clang-format" --dry-run --Werror $(cpp_files)
	"$(python)" scripts/check_layers.py
	"$(bin)/ruff" format --check .
	"$(bin)/ruff" check .
	$(call side_by_side,"$(bin)/mypy" $(wildcard python compat examples scripts),\
	  "$(python)" scripts/tidy.py build/dev --clang-tidy "$(bin)/clang-tidy" --jobs $(JOBS))

format: $(stamps)/dev
	@"$(bin)/clang-format" -i $(cpp_files)
	"$(bin)/ruff" check --fix-only .
	"$(bin)/ruff" format .

# Naming CMake's default compiler lets ccache reuse the objects of `make`.
wheel: $(stamps)/build
	CXX="$${CXX:-c++}" CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) $(pip) wheel --no-build-isolation --no-deps \
	  --config-settings build-dir=build/wheel --wheel-dir dist .

# The extension is built into the package's folder, so another version gets a copy of the checkout.
# PYTHON makes its environment, and GOAL may name other targets.
GOAL ?= test
torch-%:
	test -d build/$@/venv || $(or $(PYTHON),python3) -m venv build/$@/venv
	mkdir -p build/$@/checkout
	find build/$@/checkout -mindepth 1 -maxdepth 1 ! -name build -exec rm -rf {} +
	git ls-files -z --cached --others --exclude-standard | \
	  tar --create --null --ignore-failed-read --files-from - | tar --extract -C build/$@/checkout
	$(MAKE) -C build/$@/checkout $(GOAL) PYTHON="$(CURDIR)/build/$@/venv/bin/python" TORCH='torch==$*.*'

clean:
	rm -rf build dist python/torch_bellows/_C.*.so python/torch_bellows/_build_info.py

# Once the folder is set up for this interpreter, Ninja runs CMake again whenever it must.
configured: $(stamps)/build
	@test -f build/dev/build.ninja && \
	  grep -sqxF "Python_EXECUTABLE:UNINITIALIZED=$(python)" build/dev/CMakeCache.txt || \
	  $(configure) -B build/dev --fresh
	@$(ninja) -C build/dev --quiet build.ninja

.venv/pyvenv.cfg:
	@scripts/system_packages.sh python3 venv build
	python3 -m venv .venv

# PyTorch is named in every call, or another package could pull in a newer one.
install = $(pip) install --quiet -r $< \
  "$$("$(python)" scripts/torch_requirement.py || echo '$(TORCH)')"

# The core and its tests need no PyTorch, so CI builds them while the rest is installed.
core-tools: $(stamps)/gtest
dev-tools: $(stamps)/dev

$(stamps)/tools: requirements/build.txt $(environment)
	@scripts/system_packages.sh "$(python)" build
	@echo "Installing the build tools where they are missing"
	@$(pip) install --quiet -r $<
	@mkdir -p $(@D) && touch $@

$(stamps)/gtest: $(stamps)/tools
	@scripts/system_packages.sh "$(python)" test
	@touch $@

$(stamps)/build: requirements/build.txt $(stamps)/tools
	@echo "Installing PyTorch if it is missing, which can take minutes"
	@$(install)
	@touch $@

$(stamps)/dev: requirements/dev.txt $(stamps)/build $(stamps)/gtest
	@echo "Installing the test and lint tools where they are missing"
	@$(install)
	@touch $@

$(stamps)/bench: requirements/bench.txt $(stamps)/dev
	@echo "Installing the benchmarks' peers where they are missing"
	@$(install)
	@touch $@
