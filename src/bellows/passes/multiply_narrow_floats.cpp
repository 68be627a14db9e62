#include <optional>

#include "bellows/passes/passes.h"
#include "bellows/passes/rewriter.h"

namespace bellows {
namespace {

Dims factor_positions(const Instruction& routine) {
  if (!is_attention(routine.prim)) return {0, 1};
  if (routine.prim == Prim::Attention) return {kQuery, kKey, kValue};
  return {kQuery, kKey, kValue, routine.attrs.as<AttentionAttrs>().result_gradient_operand()};
}

/// The same views of what a value was widened from. Recording may have folded that cast.
int before_widening(Rewriter& rewriter, int id, DType narrow) {
  Instruction value = rewriter.at(id);
  if (value.prim == Prim::Cast && rewriter.operand_of(value, 0).dtype == narrow) {
    return value.operands[0];
  }
  if (!is_view(value.prim)) {
    return rewriter.add(
        {.prim = Prim::Cast, .dtype = narrow, .operands = {id}, .shape = value.shape});
  }
  value.operands[0] = before_widening(rewriter, value.operands[0], narrow);
  value.dtype = narrow;
  return rewriter.add(std::move(value));
}

/// For each instruction, the dtype that all its uses cast it to, perhaps after views, or its own.
std::vector<DType> dtypes_of_use(const Program& program) {
  std::vector<std::optional<DType>> found(program.instructions.size());
  const auto note = [&](int id, DType dtype) {
    found[id] = found[id].value_or(dtype) == dtype ? dtype : program.instructions[id].dtype;
  };
  for (const int id : program.outputs) note(id, program.instructions[id].dtype);
  std::vector<DType> dtypes(found.size());
  for (int id = count_of(found) - 1; id >= 0; --id) {
    const Instruction& user = program.instructions[id];
    dtypes[id] = found[id].value_or(user.dtype);
    for (const int operand : user.operands) {
      note(operand, user.prim == Prim::Cast ? user.dtype
                    : is_view(user.prim)    ? dtypes[id]
                                            : program.instructions[operand].dtype);
    }
  }
  return dtypes;
}

}  // namespace

Program multiply_narrow_floats(const Program& program, Assumptions& /*assumptions*/) {
  const std::vector<DType> used_as = dtypes_of_use(program);
  return Rewriter::rewrite(program, [&](Rewriter& rewriter, Instruction instruction) {
    if (is_view(instruction.prim)) instruction.dtype = rewriter.operand_of(instruction, 0).dtype;
    if (instruction.prim == Prim::Cast &&
        instruction.dtype == rewriter.operand_of(instruction, 0).dtype) {
      return instruction.operands[0];
    }
    if (const DType narrow = instruction.numerics.factor_dtype; is_narrow_float(narrow)) {
      for (const int position : factor_positions(instruction)) {
        int& factor = instruction.operands[position];
        factor = before_widening(rewriter, factor, narrow);
      }
      const bool is_rounded = used_as[rewriter.old_id()] == narrow;
      if (is_rounded && !is_attention(instruction.prim)) instruction.dtype = narrow;
    }
    return rewriter.add(std::move(instruction));
  });
}

}  // namespace bellows
