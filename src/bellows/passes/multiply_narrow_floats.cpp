#include <algorithm>
#include <optional>

#include "bellows/passes/passes.h"
#include "bellows/passes/rewriter.h"

namespace bellows {
namespace {

Dims factor_positions(const Instruction& routine) {
  if (routine.prim == Prim::MatMul || is_convolution(routine.prim)) return {0, 1};
  if (routine.prim == Prim::Attention) return {kQuery, kKey, kValue};
  if (routine.prim != Prim::AttentionGradient) return {};
  return {kQuery, kKey, kValue, routine.attrs.as<AttentionAttrs>().result_gradient_operand()};
}

const Instruction& source_of_views(const Rewriter& rewriter, int id) {
  while (is_view(rewriter.at(id).prim)) id = rewriter.at(id).operands[0];
  return rewriter.at(id);
}

/// The narrow float that a value was widened from, or else its own dtype.
DType dtype_before_widening(const Rewriter& rewriter, int id) {
  const Instruction& source = source_of_views(rewriter, id);
  if (source.prim != Prim::Cast || source.dtype != DType::F32) return source.dtype;
  const DType from = rewriter.operand_of(source, 0).dtype;
  return is_narrow_float(from) ? from : source.dtype;
}

// Recording folds the cast of a constant, such as the gradient of a sum.
bool is_exact_constant(const Rewriter& rewriter, int id, DType narrow) {
  const Instruction& source = source_of_views(rewriter, id);
  if (source.prim != Prim::Constant) return false;
  const double number = bits_to_double(source.bits, source.dtype);
  return bits_to_double(to_bits(number, narrow), narrow) == number;
}

std::optional<DType> common_narrow_dtype(const Rewriter& rewriter, const Instruction& routine) {
  Dims factors = factor_positions(routine);
  for (int& factor : factors) factor = routine.operands[factor];
  for (const int factor : factors) {
    const DType narrow = dtype_before_widening(rewriter, factor);
    if (!is_narrow_float(narrow)) continue;
    const bool fits_all = std::ranges::all_of(factors, [&](int id) {
      return dtype_before_widening(rewriter, id) == narrow ||
             is_exact_constant(rewriter, id, narrow);
    });
    return fits_all ? std::optional(narrow) : std::nullopt;
  }
  return std::nullopt;
}

/// The same views of what a value was widened from.
int before_widening(Rewriter& rewriter, int id, DType narrow) {
  Instruction value = rewriter.at(id);
  if (value.prim == Prim::Cast) return value.operands[0];
  if (value.prim == Prim::Constant) {
    value.bits = to_bits(bits_to_double(value.bits, value.dtype), narrow);
  } else {
    value.operands[0] = before_widening(rewriter, value.operands[0], narrow);
  }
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
    if (const auto narrow = common_narrow_dtype(rewriter, instruction)) {
      for (const int position : factor_positions(instruction)) {
        int& factor = instruction.operands[position];
        factor = before_widening(rewriter, factor, *narrow);
      }
      const bool is_rounded = used_as[rewriter.old_id()] == *narrow;
      if (is_rounded && !is_attention(instruction.prim)) instruction.dtype = *narrow;
    }
    return rewriter.add(std::move(instruction));
  });
}

}  // namespace bellows
