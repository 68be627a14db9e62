#include "bellows/passes/passes.h"
#include "bellows/passes/rewriter.h"

namespace bellows {
namespace {

bool is_sum_onto_zeros(const Program& program, const Instruction& scatter) {
  return scatter.prim == Prim::Scatter &&
         scatter.attrs.as<ScatterAttrs>().combiner == Combiner::Sum &&
         is_zeros(program, scatter.operands[0]);
}

}  // namespace

Program accumulate_into_addend(const Program& program, Assumptions& /*assumptions*/) {
  const std::vector<int> uses = count_uses(program);
  return Rewriter::rewrite(program, [&](Rewriter& rewriter, Instruction sum) {
    if (sum.prim != Prim::Add) return rewriter.add(std::move(sum));
    const Dims& old_operands = program.instructions[rewriter.old_id()].operands;
    for (const int side : {1, 0}) {
      Instruction scatter = rewriter.operand_of(sum, side);
      const bool matches = is_sum_onto_zeros(rewriter.program(), scatter) &&
                           uses[old_operands[side]] == 1 && scatter.rank() == sum.rank() &&
                           rewriter.operand_of(sum, 1 - side).rank() == sum.rank();
      if (!matches) continue;
      scatter.operands[0] = sum.operands[1 - side];
      scatter.shape = sum.shape;
      return rewriter.add(std::move(scatter));
    }
    return rewriter.add(std::move(sum));
  });
}

}  // namespace bellows
