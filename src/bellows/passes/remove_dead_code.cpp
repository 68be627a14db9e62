#include "bellows/passes/passes.h"
#include "bellows/passes/rewriter.h"

namespace bellows {

Program remove_dead_code(const Program& program, Assumptions& /*assumptions*/) {
  std::vector<bool> is_live(program.instructions.size());
  for (const int output : program.outputs) is_live[output] = true;
  for (int id = count_of(is_live) - 1; id >= 0; --id) {
    const Instruction& instruction = program.instructions[id];
    if (instruction.prim == Prim::Check) is_live[id] = true;
    if (!is_live[id]) continue;
    for (const int operand : instruction.operands) is_live[operand] = true;
  }
  return Rewriter::rewrite(program, [&](Rewriter& rewriter, Instruction instruction) {
    return is_live[rewriter.old_id()] ? rewriter.add(std::move(instruction)) : Rewriter::kDropped;
  });
}

}  // namespace bellows
