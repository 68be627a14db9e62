"""Compiles for an H100 with the real CUDA plugin, and reads what XLA makes of each module.

No GPU is needed, and nothing is run on one.
"""

import dataclasses
import json
import re
import runpy
import subprocess

import pytest

from tests.pjrt.plugins import CPU_FLAGS, CPU_PLUGIN, CUDA_PLUGIN, TOOLS, built, run_recorded
from tests.support import ROOT, environment

pytestmark = pytest.mark.skipif(
    None in (CPU_PLUGIN, CUDA_PLUGIN), reason="needs xla-cpu-pjrt and jax-cuda13-pjrt"
)

BENCH_WORKLOADS = list(runpy.run_path(str(ROOT / "bench" / "workloads.py"))["WORKLOADS"])
GIGABYTE = 10**9


@dataclasses.dataclass
class Compiled:
    """A module after XLA's passes."""

    hlo: str
    temporary_bytes: int

    def library_calls(self):
        return re.findall(r'custom_call_target="([^"]+)"', self.hlo)

    def loops(self):
        return self.hlo.count(" while(")

    def factor_types(self, operation):
        """The dtypes of the first two operands of each instruction whose line matches."""
        types = dict(re.findall(r"(%[\w.-]+) = (\(.*?\)|\S+) [\w-]+\(", self.hlo))

        def dtype_of(operand):
            name, _, part_of_tuple = operand.partition("#")
            return re.findall(r"(\w+)\[", types[name])[int(part_of_tuple or 0)]

        lines = (line for line in self.hlo.splitlines() if re.search(operation, line))
        pairs = (re.search(r"\((%[\w.#-]+), (%[\w.#-]+)", line).groups() for line in lines)
        return [tuple(map(dtype_of, pair)) for pair in pairs]

    def product_types(self):
        return self.factor_types(r" dot\(|__cublas")


@pytest.fixture(scope="module")
def compile_for_h100(tmp_path_factory):
    """Gives each module of one of h100_programs.py's programs, compiled."""
    folder = tmp_path_factory.mktemp("modules")
    quick = {"BELLOWS_CHECK": "0", "XLA_FLAGS": f"{CPU_FLAGS} --xla_backend_optimization_level=0"}
    recorded = run_recorded(folder, "-m", "tests.pjrt.h100_programs", **quick)
    modules = json.loads(recorded.stdout)
    driver = built("driver_without_gpu", "libcuda.so.1")

    def compile_module(number):
        dump = folder / f"dump{number}"
        flags = (
            f"--xla_dump_to={dump} --xla_dump_hlo_as_text "
            "--xla_gpu_cudnn_deviceless_compilation_mode=CUDNN_DEVICELESS_COMPILATION_ALWAYS"
        )
        files = (TOOLS / "h100.txtpb", folder / f"{number}.mlir", folder / f"{number}.options")
        result = subprocess.run(
            [built("compile_ahead", "compile_ahead"), CUDA_PLUGIN, *files],
            env=environment(XLA_FLAGS=flags, LD_LIBRARY_PATH=str(driver.parent)),
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr[-4000:]
        (optimized,) = dump.glob("*bellows*after_optimizations.txt")
        return Compiled(optimized.read_text(), int(result.stdout))

    def compile_program(name):
        assert modules[name]
        return [compile_module(number) for number in modules[name]]

    return compile_program


@pytest.mark.parametrize("name", BENCH_WORKLOADS)
def test_a_training_step_of_the_benchmark(compile_for_h100, name):
    modules = compile_for_h100(name)
    assert {types for module in modules for types in module.product_types()} <= {("f32", "f32")}
    for module in modules:
        assert "f64[" not in module.hlo and module.loops() == 0
        assert module.temporary_bytes < GIGABYTE / 4
    if name == "conv_net":
        calls = {call for module in modules for call in module.library_calls()}
        assert {
            f"__cudnn$conv{kind}" for kind in ("Forward", "BackwardInput", "BackwardFilter")
        } <= calls


def test_a_bfloat16_transformer_has_only_bfloat16_products(compile_for_h100):
    fused, plain = compile_for_h100("transformer")
    assert set(fused.product_types()) == set(plain.product_types()) == {("bf16", "bf16")}
    # Five linear layers. Attention has two products forward, and five backward.
    assert (len(fused.product_types()), len(plain.product_types())) == (15, 22)
    attention = [call for call in fused.library_calls() if "fmha" in call]
    assert attention == ["__cudnn$fmhaSoftmax", "__cudnn$fmhaSoftmaxBackward"]


def test_bfloat16_convolutions_stay_narrow(compile_for_h100):
    (module,) = compile_for_h100("convolutions")
    assert module.factor_types(r"__cudnn\$conv") == [("bf16", "bf16")] * 5
    assert "f64[" not in module.hlo


def test_attention_over_8192_tokens_stores_no_square(compile_for_h100):
    fused, narrow_loop = compile_for_h100("bfloat16 attention")
    assert fused.temporary_bytes < GIGABYTE / 10 and fused.loops() == 0
    assert len([call for call in fused.library_calls() if "fmha" in call]) == 2
    (float32_loop,) = compile_for_h100("float32 attention")
    (jagged_loop,) = compile_for_h100("jagged attention")
    for module in (narrow_loop, float32_loop, jagged_loop):
        assert module.temporary_bytes < GIGABYTE
        # With a known count of turns, the GPU does not ask the host whether to go on.
        assert module.loops() == module.hlo.count("known_trip_count") == 2
    assert set(narrow_loop.product_types() + jagged_loop.product_types()) == {("bf16", "bf16")}


def test_cudnn_masks_the_padding_of_a_length_that_changes(compile_for_h100):
    (module,) = compile_for_h100("padded attention")
    assert module.hlo.count('"mask_type":"PADDING"') == 2


def test_float32_products_follow_the_matmul_precision(compile_for_h100):
    (exact,), (fast,) = compile_for_h100("highest"), compile_for_h100("high")
    assert "highest" in exact.hlo.lower() and "highest" not in fast.hlo.lower()


def test_topk_is_no_sort(compile_for_h100):
    (module,) = compile_for_h100("topk")
    assert " sort(" not in module.hlo and any("TopK" in call for call in module.library_calls())


def test_a_deterministic_scatter_sorts_its_updates(compile_for_h100):
    (ordered,), (atomic,) = compile_for_h100("deterministic"), compile_for_h100("in any order")
    assert " sort(" in ordered.hlo and ordered.loops() == 0 and " sort(" not in atomic.hlo


def test_checkpointed_layers_are_computed_again(compile_for_h100):
    (module,) = compile_for_h100("checkpointed")
    # For each of 12 products: itself twice, and two gradients, of which the input needs none.
    assert len(module.product_types()) == 4 * 12 - 1
