#include "bellows/backends/cpu/run/execution.h"

#include <cstring>

#include "bellows/backends/cpu/run/pipeline_runner.h"

namespace bellows::cpu {

Execution::Execution(const Program& program, const Plan& plan, const Arguments& arguments,
                     SizeValues sizes, Library* library)
    : program(program),
      plan(plan),
      arguments(arguments),
      library(library),
      sizes_(std::move(sizes)),
      memory_(plan.buffers.size()),
      data_(plan.buffers.size()) {
  for (int id = 0; id < count_of(data_); ++id) {
    if (buffer(id).input < 0) continue;
    data_[id] = static_cast<char*>(arguments.inputs[buffer(id).input]->on_host().get());
  }
}

int64_t Execution::bytes(int id) {
  int64_t bytes = 0;
  if (__builtin_mul_overflow(size(buffer(id).elements), byte_size(buffer(id).dtype), &bytes)) {
    check_allocatable(kUnbounded);
  }
  return bytes;
}

const Memory& Execution::memory_of(int id) const {
  return buffer(id).input < 0 ? memory_[id] : arguments.inputs[buffer(id).input]->host;
}

void Execution::adopt(int id, Memory memory) {
  data_[id] = static_cast<char*>(memory.get());
  memory_[id] = std::move(memory);
}

void Execution::allocate_for(const Launch& launch, bool with_scratch) {
  instruction_ = launch.instruction;
  if (launch.kind == LaunchKind::Library) return;
  for (const int id : launch.allocates) {
    const BufferPlan& planned = buffer(id);
    if (planned.scratch_slot >= 0 && !with_scratch) continue;
    const int old = planned.reuses;
    const bool is_free = old >= 0 && (buffer(old).input < 0 || memory_of(old).use_count() == 1);
    adopt(id, is_free ? memory_of(old) : allocate(bytes(id)));
    if (is_free && buffer(old).input >= 0)
      *arguments.inputs[buffer(old).input] = ResidentBuffer(Memory());
  }
}

void Execution::release_after(const Launch& launch) {
  for (const int id : launch.releases) {
    memory_[id].reset();
    if (buffer(id).input >= 0) *arguments.inputs[buffer(id).input] = ResidentBuffer(Memory());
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
  if (source.prim == Prim::Parameter) return arguments.parameters[source.bits];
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

Outcome Execution::run() {
  Outcome outcome;
  try {
    // What can be seen to be too large fails before any input is given up.
    for (int index = plan.first_safe_pipeline; index < count_of(plan.pipelines); ++index) {
      for (const Launch& launch : plan.pipelines[index].launches) {
        instruction_ = launch.instruction;
        for (const int id : launch.allocates) {
          if (buffer(id).scratch_slot < 0) check_allocatable(bytes(id));
        }
      }
    }
    const bool is_watched = begin_stages(plan.stages);
    for (const Pipeline& pipeline : plan.pipelines) {
      const Launch& first = pipeline.launches.front();
      if (first.kind == LaunchKind::Check && (outcome.failure = run_check(first))) return outcome;
      const auto work = [&] { run_pipeline(pipeline, *this); };
      is_watched ? run_stage(static_cast<int>(&pipeline - plan.pipelines.data()), work) : work();
    }
  } catch (const Error& error) {
    outcome.failure = Failure{instruction_, {}, error};
    return outcome;
  } catch (const std::bad_alloc&) {
    outcome.failure = Failure{instruction_, {}, Error(ErrorKind::OutOfMemory, "out of memory")};
    return outcome;
  }
  for (const int id : plan.outputs) {
    outcome.outputs.push_back(std::make_shared<ResidentBuffer>(memory_of(id)));
  }
  return outcome;
}

}  // namespace bellows::cpu
