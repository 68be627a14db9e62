#include <optional>

#include "bellows/passes/passes.h"
#include "bellows/passes/rewriter.h"

namespace bellows {
namespace {

bool is_exact_widening(DType from, DType to) {
  if (from == DType::I8) return is_signed(to);
  return is_narrow_float(from) && to == DType::F32;
}

const Instruction& behind_views(const Rewriter& rewriter, int id) {
  while (is_view(rewriter.at(id).prim)) id = rewriter.at(id).operands[0];
  return rewriter.at(id);
}

// Any other value is as cheap for its kernel to write in float32. A cast of an input is a weight
// under autocast.
bool is_in_memory(const Rewriter& rewriter, int id) {
  const Instruction& source = behind_views(rewriter, id);
  if (source.prim == Prim::Cast)
    return behind_views(rewriter, source.operands[0]).prim == Prim::Input;
  return source.prim == Prim::Input || source.prim == Prim::Concat ||
         source.prim == Prim::UpdateSlice || source.prim == Prim::Scatter;
}

/// The same numbers in a narrower dtype, if they were only widened on their way here.
std::optional<int> narrow_form(Rewriter& rewriter, int id) {
  Instruction value = rewriter.at(id);
  if (value.prim != Prim::Cast && !is_view(value.prim)) return std::nullopt;
  const int operand = value.operands[0];
  if (value.prim == Prim::Cast) {
    if (!value.after.empty()) return std::nullopt;
    const auto is_kept_exactly = [&](int source) {
      return is_exact_widening(rewriter.at(source).dtype, value.dtype);
    };
    const auto narrower = narrow_form(rewriter, operand);
    if (narrower && is_kept_exactly(*narrower)) return narrower;
    if (is_kept_exactly(operand) && is_in_memory(rewriter, operand)) return operand;
    return std::nullopt;
  }
  const auto narrow = narrow_form(rewriter, operand);
  if (!narrow) return std::nullopt;
  value.operands[0] = *narrow;
  value.dtype = rewriter.at(*narrow).dtype;
  return rewriter.add(std::move(value));
}

Dims positions_read_as_stored(const Instruction& routine) {
  if (routine.dtype != DType::F32) return {};
  if (routine.prim == Prim::MatMul) return {1};
  if (is_attention(routine.prim)) return {kKey, kValue};
  const bool has_weight =
      routine.prim == Prim::Convolution || routine.prim == Prim::ConvolutionInputGradient;
  return has_weight && routine.attrs.as<ConvolutionAttrs>().groups == 1 ? Dims{1} : Dims{};
}

}  // namespace

Program read_narrow_operands(const Program& program, Assumptions& /*assumptions*/) {
  return Rewriter::rewrite(program, [&](Rewriter& rewriter, Instruction instruction) {
    for (const int position : positions_read_as_stored(instruction)) {
      int& operand = instruction.operands[position];
      operand = narrow_form(rewriter, operand).value_or(operand);
    }
    return rewriter.add(std::move(instruction));
  });
}

}  // namespace bellows
