#include "bellows/backends/cpu/backend.h"

#include <algorithm>

#include "bellows/backends/cpu/codegen/emit_kernel.h"
#include "bellows/backends/cpu/jit/jit.h"
#include "bellows/backends/cpu/plan/launches.h"
#include "bellows/backends/cpu/plan/memory_plan.h"
#include "bellows/backends/cpu/plan/pipelines.h"
#include "bellows/backends/cpu/plan/plan_stages.h"
#include "bellows/backends/cpu/plan/plan_text.h"
#include "bellows/backends/cpu/run/execution.h"
#include "bellows/passes/simplify.h"
#include "bellows/support/options.h"

namespace bellows::cpu {
namespace {

// Returns whether any had to be compiled.
bool load_kernels(const KernelSet& set, Plan& plan) {
  std::vector<CodeRequest> requests;
  for (size_t i = 0; i < set.kernels.size(); ++i) {
    requests.push_back(
        {set.keys[i], [&kernel = set.kernels[i]](llvm::Module& module, const std::string& name) {
           emit_kernel(kernel, module, name);
         }});
  }
  const LoadedCode loaded = load_code(requests);
  for (size_t i = 0; i < set.kernels.size(); ++i) {
    const Kernel& kernel = set.kernels[i];
    plan.kernels.push_back({kernel.nest.sink, kernel.nest.combiner, kernel.accumulator,
                            loaded.functions[i],
                            reinterpret_cast<KernelFunction>(loaded.functions[i]->entry())});
  }
  return loaded.compiled > 0;
}

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(Program program, Library* library)
      : program_(std::move(program)), library_(library) {}

  Outcome run(const Arguments& arguments) override {
    if (plan_) {
      SizeValues sizes(plan_->sizes, arguments.slots);
      if (sizes.guards_hold()) return execute(arguments, std::move(sizes));
    }
    samples_.push_back(arguments.slots);
    bool compiled = false;
    try {
      compiled = make_plan();
    } catch (const Failure& failure) {
      samples_.pop_back();
      return {.failure = failure};
    }
    Outcome outcome = execute(arguments, SizeValues(plan_->sizes, arguments.slots));
    outcome.planned = true;
    outcome.compiled = compiled;
    return outcome;
  }

 private:
  Outcome execute(const Arguments& arguments, SizeValues sizes) {
    Outcome outcome = Execution(program_, *plan_, arguments, std::move(sizes), library_).run();
    if (options().dump) print_times(*plan_);
    return outcome;
  }

  bool make_plan() {
    const std::vector<bool> is_live = find_live(program_);
    Extents extents(program_, samples_);
    StoredValues values(program_, extents, choose_placement(program_, is_live, extents));
    Launches launches = make_launches(program_, is_live, values);

    auto plan = std::make_unique<Plan>();
    plan->buffers = std::move(values.buffers);
    plan->outputs = std::move(launches.outputs);
    plan->pipelines = schedule(std::move(launches.launches), plan->buffers, extents);
    plan->sizes = extents.take_table();
    plan_memory(*plan, extents);
    plan->stages = describe_stages(program_, *plan, launches.kernels.kernels);
    if (options().dump) describe_plan(program_, *plan, launches.kernels.kernels, extents);
    const bool compiled = load_kernels(launches.kernels, *plan);
    plan_ = std::move(plan);
    return compiled;
  }

  Program program_;
  Library* library_;
  // The side tables that led to a new plan.
  std::vector<std::vector<int64_t>> samples_;
  std::unique_ptr<Plan> plan_;
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(Library* library) : library_(library) {}

  std::unique_ptr<Executable> prepare(Program program) override {
    return std::make_unique<CpuExecutable>(std::move(program), library_);
  }

 private:
  Library* library_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(Library* library) {
  return std::make_unique<CpuBackend>(library);
}

}  // namespace bellows::cpu
