#include "bellows/torch/ops/pointwise.h"

// Comparisons, logic, and the operators that choose between elements.

namespace bellows {
namespace {

template <Prim Relation>
Result compare(const Operand& self, const Operand& other) {
  const Pointwise op({&self, &other});
  return op.result(elementwise(Relation, {op(self), op(other)}), DType::Bool);
}
LOWER(compare<Prim::Eq>, "eq.Tensor", "eq.Scalar");
LOWER(compare<Prim::Ne>, "ne.Tensor", "ne.Scalar");
LOWER(compare<Prim::Lt>, "lt.Tensor", "lt.Scalar");
LOWER(compare<Prim::Le>, "le.Tensor", "le.Scalar");

template <Prim Relation>
Result compare_reversed(const Operand& self, const Operand& other) {
  const Pointwise op({&self, &other});
  return op.result(elementwise(Relation, {op(other), op(self)}), DType::Bool);
}
LOWER(compare_reversed<Prim::Lt>, "gt.Tensor", "gt.Scalar");
LOWER(compare_reversed<Prim::Le>, "ge.Tensor", "ge.Scalar");

template <Prim Operation>
Result logical(const Operand& self, const Operand& other) {
  const Pointwise op({&self, &other});
  const Value a = cast(op(self), DType::Bool);
  const Value b = cast(op(other), DType::Bool);
  return op.result(elementwise(Operation, {a, b}), DType::Bool);
}
LOWER(logical<Prim::And>, "logical_and");
LOWER(logical<Prim::Or>, "logical_or");
LOWER(logical<Prim::Xor>, "logical_xor");

template <Prim Operation>
Result bitwise(const Operand& self, const Operand& other) {
  const Pointwise op({&self, &other});
  require(!is_float(op.dtype()));
  return op.result(elementwise(Operation, {op(self), op(other)}));
}
LOWER(bitwise<Prim::And>, "bitwise_and.Tensor", "bitwise_and.Scalar", "bitwise_and.Scalar_Tensor");
LOWER(bitwise<Prim::Or>, "bitwise_or.Tensor", "bitwise_or.Scalar", "bitwise_or.Scalar_Tensor");
LOWER(bitwise<Prim::Xor>, "bitwise_xor.Tensor", "bitwise_xor.Scalar", "bitwise_xor.Scalar_Tensor");

template <Prim Direction>
Result shift(const Operand& self, const Operand& other) {
  const Pointwise op({&self, &other});
  require(is_integer(op.dtype()));
  return op.result(elementwise(Direction, {op(self), op(other)}));
}
LOWER(shift<Prim::ShiftLeft>, "bitwise_left_shift.Tensor", "bitwise_left_shift.Tensor_Scalar",
      "bitwise_left_shift.Scalar_Tensor", "__lshift__.Tensor", "__lshift__.Scalar",
      "__ilshift__.Tensor", "__ilshift__.Scalar");
LOWER(shift<Prim::ShiftRight>, "bitwise_right_shift.Tensor", "bitwise_right_shift.Tensor_Scalar",
      "bitwise_right_shift.Scalar_Tensor", "__rshift__.Tensor", "__rshift__.Scalar",
      "__irshift__.Tensor", "__irshift__.Scalar");

template <Prim Choice>
Result extremum(const Operand& self, const Operand& other) {
  const Pointwise op({&self, &other});
  return op.result(elementwise(Choice, {op(self), op(other)}));
}
LOWER(extremum<Prim::Max>, "maximum", "clamp_min.Tensor");
LOWER(extremum<Prim::Min>, "minimum", "clamp_max.Tensor");

template <Prim Choice>
Result extremum_of_numbers(const Operand& self, const Operand& other) {
  const Pointwise op({&self, &other});
  const Value a = op(self);
  const Value b = op(other);
  return op.result(select(is_nan(a), b, select(is_nan(b), a, elementwise(Choice, {a, b}))));
}
LOWER(extremum_of_numbers<Prim::Max>, "fmax");
LOWER(extremum_of_numbers<Prim::Min>, "fmin");

// A limit that is a number has a say in the dtype, but none in the strides.
const Operand* unless_number(const Operand* limit) {
  return limit && !limit->is_number() ? limit : nullptr;
}

Result clamp(const Operand& self, const std::optional<Operand>& low,
             const std::optional<Operand>& high) {
  require(low || high);
  const Operand* const limits[] = {low ? &*low : nullptr, high ? &*high : nullptr};
  const Pointwise op({&self, unless_number(limits[0]), unless_number(limits[1])},
                     result_type({&self, limits[0], limits[1]}));
  require(op.dtype() != DType::Bool);
  const auto bound = [&](const Operand& limit) {
    if (!limit.is_number()) return op(limit);
    // For bytes, a negative limit wraps up to PyTorch 2.14, and not in 2.15.
    require(op.dtype() != DType::U8 || limit.host_value().value_or(0) >= 0);
    return op.rounded_coefficient(limit);
  };
  Value x = op(self);
  if (low) {
    x = maximum(x, bound(*low));
  }
  if (high) {
    x = minimum(x, bound(*high));
  }
  return op.result(x);
}
LOWER(clamp, "clamp", "clamp.Tensor", "clamp_min");

Result clamp_max(const Operand& self, const Operand& high) {
  return clamp(self, std::nullopt, high);
}
LOWER(clamp_max, "clamp_max");

Result heaviside(const Operand& self, const Operand& at_zero) {
  require(self.dtype() == at_zero.dtype());
  const Pointwise op({&self, &at_zero});
  const Value x = op(self);
  return op.result(select(eq(x, 0), op(at_zero), cast(x > 0, x.dtype())));
}
LOWER(heaviside, "heaviside");

Result where(const Operand& condition, const Operand& self, const Operand& other) {
  require(condition.dtype() == DType::Bool);
  const Pointwise op({&condition, &self, &other}, result_type({&self, &other}));
  return op.result(select(op.aligned(condition.value()), op.aligned(self.as(op.dtype())),
                          op.aligned(other.as(op.dtype()))));
}
LOWER(where, "where.self");

Value masked_fill(const Operand& self, const Operand& mask, const Operand& filler) {
  require(mask.dtype() == DType::Bool && filler.rank() == 0);
  const Pointwise op({&self, &mask}, self.dtype());
  const Value filled = select(op.aligned(mask.value()), converted_scalar(filler, op.dtype()),
                              op.aligned(self.value()));
  return op.result(filled).value;
}
LOWER(masked_fill, "masked_fill.Scalar", "masked_fill.Tensor");

template <bool IsUpper>
Value triangle(const Operand& self, const Size& diagonal) {
  const int rank = self.rank();
  require(rank >= 2);
  const Shape matrix = {self.size(rank - 2), self.size(rank - 1)};
  const Value offset = coordinate(matrix, 1) - coordinate(matrix, 0);
  const Value limit = size_value(diagonal);
  return select(IsUpper ? offset >= limit : offset <= limit, self.value(), 0);
}
LOWER(triangle<true>, "triu");
LOWER(triangle<false>, "tril");

}  // namespace
}  // namespace bellows
