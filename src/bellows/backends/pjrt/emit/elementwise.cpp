#include <cmath>

#include "bellows/backends/pjrt/emit/primitives.h"
#include "bellows/support/error.h"

namespace bellows::pjrt {
namespace {

// XLA saturates. Eager gives the processor's answer, which on x86-64 is the least integer.
Tensor float_to_integer(const Tensor& x, DType dtype) {
  Function& function = *x.function;
  const DType wide = dtype == DType::I32 ? DType::I32 : DType::I64;
  const Tensor limit = function.number(std::ldexp(1, 8 * byte_size(wide) - 1), x.dtype);
  const Tensor fits = unary("abs", x) < limit;
  const Tensor converted = convert(x, wide);
  return convert(select(fits, converted, function.constant(lowest_bits(wide), wide)), dtype);
}

Tensor cast(const Tensor& x, DType dtype) {
  if (x.dtype == dtype) return x;
  if (is_narrow_float(x.dtype)) return cast(convert(x, DType::F32), dtype);
  if (is_narrow_float(dtype)) return convert(convert(x, DType::F32), dtype);
  if (dtype == DType::Bool) return compare("NE", x, x.function->integer(0, x.dtype));
  return is_float(x.dtype) && is_integer(dtype) ? float_to_integer(x, dtype) : convert(x, dtype);
}

Tensor truncate(const Tensor& x) {
  const Tensor is_negative = x < x.function->integer(0, x.dtype);
  const Tensor up = unary("ceil", x);
  return select(is_negative, up, unary("floor", x));
}

// The primitives that are one operation of StableHLO with the same operands.
std::string_view operation_of(Prim prim) {
  static const std::unordered_map<Prim, std::string_view> operations = {
      {Prim::Neg, "negate"},
      {Prim::Abs, "abs"},
      {Prim::Not, "not"},
      {Prim::Sqrt, "sqrt"},
      {Prim::Floor, "floor"},
      {Prim::Ceil, "ceil"},
      {Prim::Round, "round_nearest_even"},
      {Prim::Add, "add"},
      {Prim::Sub, "subtract"},
      {Prim::Mul, "multiply"},
      {Prim::Div, "divide"},
      {Prim::Rem, "remainder"},
      {Prim::Max, "maximum"},
      {Prim::Min, "minimum"},
      {Prim::And, "and"},
      {Prim::Or, "or"},
      {Prim::Xor, "xor"},
      {Prim::ShiftLeft, "shift_left"},
      {Prim::ShiftRight, "shift_right_arithmetic"},
      {Prim::ShiftRightLogical, "shift_right_logical"},
      {Prim::Exp, "exponential"},
      {Prim::Expm1, "exponential_minus_one"},
      {Prim::Log, "log"},
      {Prim::Log1p, "log_plus_one"},
      {Prim::Sin, "sine"},
      {Prim::Cos, "cosine"},
      {Prim::Tan, "tan"},
      {Prim::Tanh, "tanh"},
      {Prim::Pow, "power"},
      {Prim::Atan2, "atan2"},
      {Prim::Fmod, "remainder"},
  };
  const auto found = operations.find(prim);
  ensure(found != operations.end(), "no StableHLO for ", info(prim).name);
  return found->second;
}

}  // namespace

Tensor emit_elementwise(const OpContext& op) {
  SmallVector<Tensor> x;
  for (const Padded* operand : op.operands)
    x.push_back(resize(operand->tensor, operand->padded_dims.empty() ? Lengths() : op.shape));
  const DType dtype = op.instruction.dtype;
  Prim prim = op.instruction.prim;
  if (prim == Prim::ShiftRight && !is_signed(dtype)) prim = Prim::ShiftRightLogical;
  if (prim == Prim::Abs && !is_signed(dtype)) return x[0];
  switch (prim) {
    case Prim::Cast:
      return cast(x[0], dtype);
    case Prim::Bitcast:
      return reinterpret(x[0], dtype);
    case Prim::Trunc:
      return truncate(x[0]);
    case Prim::Erf:
      return op.function.add("chlo.erf", x, "", dtype, op.shape);
    case Prim::Eq:
      return compare("EQ", x[0], x[1]);
    case Prim::Ne:
      return compare("NE", x[0], x[1]);
    case Prim::Lt:
      return compare("LT", x[0], x[1]);
    case Prim::Le:
      return compare("LE", x[0], x[1]);
    case Prim::Select:
      return select(x[0], x[1], x[2]);
    default:
      return x.size() == 1 ? unary(operation_of(prim), x[0])
                           : binary(operation_of(prim), x[0], x[1]);
  }
}

}  // namespace bellows::pjrt
