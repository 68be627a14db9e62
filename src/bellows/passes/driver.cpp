#include "bellows/passes/driver.h"

#include <algorithm>
#include <chrono>
#include <ostream>

#include "bellows/ir/program/verify.h"
#include "bellows/passes/passes.h"

namespace bellows {

namespace {

bool may_apply(const Pass& pass, const Program& program) {
  return !pass.starts_from ||
         std::ranges::any_of(program.instructions, [&](const Instruction& instruction) {
           return pass.starts_from(program, instruction);
         });
}

template <Prim... Prims>
bool is_one_of(const Program& /*program*/, const Instruction& instruction) {
  return ((instruction.prim == Prims) || ...);
}

bool convolves(const Program& /*program*/, const Instruction& instruction) {
  return is_convolution(instruction.prim);
}

bool takes_computed_rows(const Program& program, const Instruction& instruction) {
  if (instruction.prim != Prim::Slice) return instruction.prim == Prim::Gather;
  return instruction.attrs.as<SliceAttrs>().dim < instruction.rank() - 1 &&
         program.instructions[instruction.operands[0]].prim != Prim::Input;
}

bool has_narrow_factors(const Program& /*program*/, const Instruction& instruction) {
  return is_narrow_float(instruction.numerics.factor_dtype);
}

bool widens(const Program& program, const Instruction& instruction) {
  if (instruction.prim != Prim::Cast) return false;
  const DType from = program.instructions[instruction.operands[0]].dtype;
  return from == DType::I8 || is_narrow_float(from);
}

}  // namespace

std::vector<Pass> passes_for(PassTarget target) {
  std::vector<Pass> passes{
      {"scatter_slice_sums", scatter_slice_sums, is_one_of<Prim::Select, Prim::UpdateSlice>}};
  if (target.has_free_reshapes) {
    passes.push_back(
        {"multiply_pointwise_convolutions", multiply_pointwise_convolutions, convolves});
    passes.push_back({"select_rows_first", select_rows_first, takes_computed_rows});
  }
  if (target.reads_operands_as_stored) {
    passes.push_back({"absorb_zero_padding", absorb_zero_padding, convolves});
    passes.push_back({"share_grouped_heads", share_grouped_heads, is_one_of<Prim::Attention>});
    passes.push_back({"read_narrow_operands", read_narrow_operands, widens});
  }
  if (target.multiplies_narrow_floats) {
    passes.push_back({"multiply_narrow_floats", multiply_narrow_floats, has_narrow_factors});
  }
  passes.push_back({"share_repeated_indices", share_repeated_indices});
  passes.push_back({"accumulate_into_addend", accumulate_into_addend, is_one_of<Prim::Scatter>});
  passes.push_back({"remove_dead_code", remove_dead_code});
  return passes;
}

OptimizedProgram run_passes(ArrayRef<Pass> passes, Program program, ArrayRef<SideTable> samples,
                            PassOptions options) {
  using Clock = std::chrono::steady_clock;
  const ArrayRef<int64_t> slots = samples.back().slots;
  std::string shown;
  if (options.dump) {
    shown = program_text(program, {});
    *options.dump << "recorded\n" << shown;
  }
  if (options.verifies) verify(program, slots, "recording");
  Assumptions assumptions(samples);
  for (const Pass& pass : passes) {
    const Clock::time_point start = Clock::now();
    if (may_apply(pass, program)) program = pass.run(program, assumptions);
    if (options.dump) {
      const auto elapsed =
          std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - start);
      const std::string before = std::exchange(shown, program_text(program, {}));
      *options.dump << "pass " << pass.name << ", " << elapsed.count() << " us"
                    << (shown == before ? ": no change\n" : "\n" + shown);
    }
    if (options.verifies) verify(program, slots, pass.name);
  }
  return {std::move(program), assumptions.take_guards()};
}

}  // namespace bellows
