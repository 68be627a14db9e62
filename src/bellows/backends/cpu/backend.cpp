#include "bellows/backends/cpu/backend.h"

#include "bellows/backends/cpu/codegen/emit_kernel.h"
#include "bellows/backends/cpu/jit/jit.h"
#include "bellows/backends/cpu/plan/launches.h"
#include "bellows/backends/cpu/plan/plan_text.h"
#include "bellows/backends/cpu/plan/planner.h"
#include "bellows/backends/cpu/run/execution.h"
#include "bellows/runtime/reports/preparation.h"

namespace bellows::cpu {
namespace {

// Returns whether any had to be compiled.
bool load_kernels(const KernelSet& set, Plan& plan, Jit& jit) {
  std::vector<CodeRequest> requests;
  for (size_t i = 0; i < set.kernels.size(); ++i) {
    requests.push_back(
        {set.keys[i], [&kernel = set.kernels[i]](llvm::Module& module, const std::string& name) {
           emit_kernel(kernel, module, name);
         }});
  }
  const LoadedCode loaded = jit.load(requests);
  for (size_t i = 0; i < set.kernels.size(); ++i) {
    const Kernel& kernel = set.kernels[i];
    plan.kernels.push_back({kernel.nest.sink, kernel.nest.combiner, kernel.accumulator,
                            loaded.functions[i],
                            reinterpret_cast<KernelFunction>(loaded.functions[i]->entry())});
  }
  return loaded.compiled > 0;
}

/// What all executables of one back end use.
struct Services {
  Jit jit;
  ThreadPool* threads;
  Library* library;
  bool dumps;
};

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(Program program, Services& services)
      : program_(std::move(program)), services_(services) {}

  Outcome run(Arguments& arguments, StageTimer& timer) override {
    const UsingThreads threads(services_.threads);
    if (plan_) {
      SizeValues sizes(plan_->sizes, arguments.slots);
      if (sizes.guards_hold()) return execute(arguments, std::move(sizes), timer);
    }
    samples_.push_back(arguments.slots);
    bool compiled = false;
    try {
      compiled = plan_anew();
    } catch (const PlanningError& error) {
      samples_.pop_back();
      return {.failure = Failure{error.instruction, {}, error}};
    }
    Outcome outcome = execute(arguments, SizeValues(plan_->sizes, arguments.slots), timer);
    outcome.planned = true;
    outcome.compiled = compiled;
    return outcome;
  }

 private:
  Outcome execute(Arguments& arguments, SizeValues sizes, StageTimer& timer) {
    Outcome outcome =
        Execution(program_, *plan_, arguments, std::move(sizes), services_.library).run(timer);
    if (services_.dumps) print_times(*plan_);
    return outcome;
  }

  // Returns whether a kernel had to be compiled.
  bool plan_anew() {
    const Preparation preparing;
    PlannedProgram planned = make_plan(program_, samples_, services_.dumps);
    const bool compiled = load_kernels(planned.kernels, planned.plan, services_.jit);
    plan_ = std::move(planned.plan);
    return compiled;
  }

  Program program_;
  Services& services_;
  // The slots that led to a new plan.
  std::vector<std::vector<int64_t>> samples_;
  std::optional<Plan> plan_;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Options& options, ThreadPool* threads, Library* library)
      : services_{Jit(options), threads, library, options.dump} {}

  PassTarget pass_target() const override {
    return {
        .has_free_reshapes = true, .fuses_into_reductions = true, .reads_operands_as_stored = true};
  }

  std::unique_ptr<Executable> prepare(Program program) override {
    return std::make_unique<CpuExecutable>(std::move(program), services_);
  }

 private:
  Services services_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Options& options, ThreadPool* threads,
                                      Library* library) {
  return std::make_unique<CpuBackend>(options, threads, library);
}

}  // namespace bellows::cpu
