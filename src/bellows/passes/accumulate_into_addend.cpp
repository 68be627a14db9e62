#include "bellows/passes/passes.h"
#include "bellows/passes/rewriter.h"

namespace bellows {
namespace {

bool is_scatter_sum(const Instruction& instruction) {
  return instruction.prim == Prim::Scatter &&
         instruction.attrs.as<ScatterAttrs>().combiner == Combiner::Sum;
}

// Floats that meet in one place must be summed before they meet the addend, which may be so large
// that it would swallow each of them alone.
bool can_take_any_base(const Program& program, const Instruction& scatter) {
  return is_scatter_sum(scatter) && is_zeros(program, scatter.operands[0]) &&
         (!is_float(scatter.dtype) || scatter.attrs.as<ScatterAttrs>().is_unique);
}

// A sum is -0 only if all its terms are, the one that it starts from included.
bool may_hold_negative_zero(const Program& program, int id) {
  while (is_scatter_sum(program.instructions[id])) id = program.instructions[id].operands[0];
  const Instruction& x = program.instructions[id];
  if (x.prim == Prim::Add) return !is_zeros(program, x.operands[1]);
  return x.prim != Prim::MatMul && !is_zeros(program, id);
}

}  // namespace

Program accumulate_into_addend(const Program& program, Assumptions& /*assumptions*/) {
  const std::vector<int> uses = count_uses(program);
  return Rewriter::rewrite(program, [&](Rewriter& rewriter, Instruction sum) {
    if (sum.prim != Prim::Add) return rewriter.add(std::move(sum));
    const Dims& old_operands = program.instructions[rewriter.old_id()].operands;
    for (const int side : {1, 0}) {
      Instruction scatter = rewriter.operand_of(sum, side);
      const bool matches = can_take_any_base(rewriter.program(), scatter) &&
                           uses[old_operands[side]] == 1 && scatter.rank() == sum.rank() &&
                           rewriter.operand_of(sum, 1 - side).rank() == sum.rank();
      if (!matches) continue;
      int addend = sum.operands[1 - side];
      // The zeros that are dropped would have turned -0 into 0.
      if (is_float(sum.dtype) && may_hold_negative_zero(rewriter.program(), addend)) {
        sum.operands = {addend, rewriter.add({.prim = Prim::Constant, .dtype = sum.dtype})};
        addend = rewriter.add(sum);
      }
      scatter.operands[0] = addend;
      scatter.shape = sum.shape;
      return rewriter.add(std::move(scatter));
    }
    return rewriter.add(std::move(sum));
  });
}

}  // namespace bellows
