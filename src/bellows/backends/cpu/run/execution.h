#pragma once

#include "bellows/backends/cpu/plan/plan.h"
#include "bellows/backends/cpu/target/library.h"
#include "bellows/runtime/backend.h"

namespace bellows::cpu {

/// The state of one run of a plan.
class Execution {
 public:
  Execution(const Program& program, const Plan& plan, Arguments& arguments, SizeValues sizes,
            Library* library);

  Outcome run(StageTimer& timer);

  int64_t size(Extent extent) { return sizes_[extent]; }
  int64_t value_of(KernelArgument number) {
    if (number.from == KernelArgument::From::Extent) return size(number.index);
    return static_cast<int64_t>(arguments.parameters[number.index]);
  }
  /// Raises if the size is beyond all memory.
  int64_t bytes(int buffer);
  char* data(int buffer) const { return data_[buffer]; }
  const BufferPlan& buffer(int id) const { return plan.buffers[id]; }

  /// Gives memory to the buffers that a launch writes first, but for the sorted `left_out`.
  void allocate_for(const Launch& launch, ArrayRef<int> left_out = {});
  /// Whether a buffer that has been written exists only as blocks, in its scratch slot.
  bool is_in_scratch(int buffer) const {
    return !data_[buffer] && plan.buffers[buffer].scratch_slot >= 0;
  }
  void release_after(const Launch& launch);
  void adopt(int buffer, Memory memory);

  /// A routine's operand.
  StridedData resolve(const View& view);
  /// A routine's operand of rank 0. `operand` counts the instruction's operands.
  Bits scalar(const Launch& launch, int operand, int view);

  void define_symbol(Extent symbol, int64_t value) { sizes_.define_symbol(symbol, value); }

  const Program& program;
  const Plan& plan;
  Arguments& arguments;
  Library* const library;
  /// Counts all executions of the process.
  const uint64_t number;

 private:
  /// The memory of a buffer that is dying. Null for an input that has another owner.
  Memory take_memory(int buffer);
  std::vector<BufferRef> take_outputs();
  void require_memory_for_the_rest();
  std::optional<Failure> run_check(const Launch& launch);

  SizeValues sizes_;
  std::vector<Memory> memory_;
  std::vector<char*> data_;
  int instruction_ = 0;  // To blame if memory runs out.
};

}  // namespace bellows::cpu
