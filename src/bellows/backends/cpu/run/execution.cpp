#include "bellows/backends/cpu/run/execution.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "bellows/backends/cpu/run/pipeline_runner.h"
#include "bellows/ir/size/size.h"
#include "bellows/support/memory/headroom.h"

namespace bellows::cpu {
namespace {

std::atomic<uint64_t> executions = 0;

}  // namespace

Execution::Execution(const Program& program, const Plan& plan, Arguments& arguments,
                     SizeValues sizes, Library* library)
    : program(program),
      plan(plan),
      arguments(arguments),
      library(library),
      number(++executions),
      sizes_(std::move(sizes)),
      memory_(plan.buffers.size()),
      data_(plan.buffers.size()) {
  for (int id = 0; id < count_of(data_); ++id) {
    if (buffer(id).input < 0) continue;
    data_[id] = static_cast<char*>(resident(arguments.inputs[buffer(id).input]).on_host().get());
  }
}

int64_t Execution::bytes(int id) {
  int64_t bytes = 0;
  if (__builtin_mul_overflow(size(buffer(id).elements), byte_size(buffer(id).dtype), &bytes)) {
    check_allocatable(kUnbounded);
  }
  return bytes;
}

Memory Execution::take_memory(int id) {
  if (buffer(id).input < 0) return std::move(memory_[id]);
  BufferRef& input = arguments.inputs[buffer(id).input];
  if (!input.is_sole_owner()) return nullptr;
  const BufferRef spent = std::move(input);
  return std::move(resident(spent).host);
}

// An output may be an input, or another output, under a new shape.
std::vector<BufferRef> Execution::take_outputs() {
  std::vector<BufferRef> outputs;
  outputs.reserve(plan.outputs.size());
  for (const int id : plan.outputs) {
    if (buffer(id).input >= 0) {
      outputs.push_back(arguments.inputs[buffer(id).input].share());
    } else if (memory_[id]) {
      outputs.push_back(make_buffer(std::move(memory_[id])));
    } else {
      outputs.push_back(
          outputs[std::ranges::find(plan.outputs, id) - plan.outputs.begin()].share());
    }
  }
  return outputs;
}

void Execution::adopt(int id, Memory memory) {
  data_[id] = static_cast<char*>(memory.get());
  memory_[id] = std::move(memory);
}

void Execution::allocate_for(const Launch& launch, ArrayRef<int> left_out) {
  instruction_ = launch.instruction;
  if (launch.kind == LaunchKind::Library) return;
  for (const int id : launch.allocates) {
    const BufferPlan& planned = buffer(id);
    if (planned.scratch_slot >= 0 && std::ranges::binary_search(left_out, id)) continue;
    Memory memory = planned.reuses >= 0 ? take_memory(planned.reuses) : nullptr;
    adopt(id, memory ? std::move(memory) : allocate(bytes(id)));
  }
}

void Execution::release_after(const Launch& launch) {
  for (const int id : launch.releases) {
    memory_[id].reset();
    if (buffer(id).input >= 0) arguments.inputs[buffer(id).input] = {};
  }
}

StridedData Execution::resolve(const View& view) {
  StridedData result{data(view.buffer) + size(view.offset) * byte_size(buffer(view.buffer).dtype)};
  for (const Extent extent : view.shape) result.shape.push_back(size(extent));
  for (const Extent extent : view.strides) result.strides.push_back(size(extent));
  return result;
}

Bits Execution::scalar(const Launch& launch, int operand, int view) {
  const Instruction& user = program.instructions[launch.instruction];
  const Instruction& source = operand < 0 ? user : program.instructions[user.operands[operand]];
  if (source.prim == Prim::Constant) return source.bits;
  if (source.prim == Prim::Parameter) return arguments.parameters[source.argument];
  Bits bits = 0;
  std::memcpy(&bits, resolve(launch.views[view]).data, byte_size(source.dtype));
  return bits;
}

std::optional<Failure> Execution::run_check(const Launch& launch) {
  if (scalar(launch, 1, 0) != 0) return std::nullopt;
  Failure failure{launch.instruction};
  for (int view = 1; view < count_of(launch.views); ++view) {
    failure.details.push_back(static_cast<int64_t>(scalar(launch, view + 1, view)));
  }
  return failure;
}

// From here on inputs are given up, so a lack of memory that can be foreseen must show first.
void Execution::require_memory_for_the_rest() {
  const auto whole_bytes = [&](int id) {
    const int input = buffer(id).input;
    const bool is_shared = input >= 0 && !arguments.inputs[input].is_sole_owner();
    return buffer(id).scratch_slot >= 0 || is_shared ? 0 : static_cast<double>(bytes(id));
  };
  double growth = 0;
  double peak = 0;
  int blamed = 0;
  for (const Pipeline& pipeline : llvm::drop_begin(plan.pipelines, plan.first_safe_pipeline)) {
    double released = 0;
    for (const Launch& launch : pipeline.launches) {
      instruction_ = launch.instruction;
      for (const int id : launch.releases) released += whole_bytes(id);
      for (const int id : launch.allocates) {
        const double reused = buffer(id).reuses >= 0 ? whole_bytes(buffer(id).reuses) : 0;
        growth += whole_bytes(id) - reused;
        released -= reused;
      }
      if (growth <= peak) continue;
      peak = growth;
      blamed = launch.instruction;
    }
    growth -= released;
  }
  instruction_ = blamed;
  require_headroom(peak);
}

Outcome Execution::run(StageTimer& timer) {
  Outcome outcome;
  try {
    const bool is_watched = timer.begin_stages(plan.stages);
    for (int index = 0; index < count_of(plan.pipelines); ++index) {
      if (index == plan.first_safe_pipeline) require_memory_for_the_rest();
      const Pipeline& pipeline = plan.pipelines[index];
      const Launch& first = pipeline.launches.front();
      if (first.kind == LaunchKind::Check && (outcome.failure = run_check(first))) return outcome;
      const auto work = [&] { run_pipeline(pipeline, *this); };
      is_watched ? timer.run_stage(index, work) : work();
    }
  } catch (const Error& error) {
    outcome.failure = Failure{instruction_, {}, error};
    return outcome;
  } catch (const std::bad_alloc&) {
    outcome.failure = Failure{instruction_, {}, Error(ErrorKind::OutOfMemory, "out of memory")};
    return outcome;
  }
  outcome.outputs = take_outputs();
  return outcome;
}

}  // namespace bellows::cpu
