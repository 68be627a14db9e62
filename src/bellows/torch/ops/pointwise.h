#pragma once

#include "bellows/torch/lowering/rules.h"

namespace bellows {

/// What TensorIterator settles for an elementwise operator: the shape, the strides, and the dtype
/// that the operands meet in. The order of the operands decides the strides.
class Pointwise {
 public:
  explicit Pointwise(Operands operands) : Pointwise(operands, result_type(operands)) {}
  Pointwise(Operands operands, DType dtype);

  /// Integers and Bool are promoted to the default float type.
  static Pointwise to_floats(Operands operands);
  /// Declines unless the operands meet in a float type.
  static Pointwise of_floats(Operands operands);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }

  /// The operand, rounded to the common dtype and widened for arithmetic.
  Value operator()(const Operand& operand) const;
  /// Makes a value of an operand's shape fit to meet the others. Static ones are left to broadcast
  /// later, so that work on a small operand stays small.
  Value aligned(const Value& value) const;
  /// A Scalar argument that takes no part in promotion, in the type of the arithmetic.
  Value coefficient(const Operand& number) const;
  /// The same for the arguments that eager first rounds to a narrow float.
  Value rounded_coefficient(const Operand& number) const;

  Result result(const Value& value) const { return result(value, dtype_); }
  Result result(const Value& value, DType dtype) const;

 private:
  DType dtype_;
  Shape shape_;
  Layout layout_;
};

/// In the type that arithmetic on it is done in.
inline Value widened(const Value& x) { return cast(x, arithmetic_type(x.dtype())); }

/// As `Scalar::to` converts: declines if the number overflows the dtype.
Value converted_scalar(const Operand& number, DType dtype);

/// A number that the lowering has to look at. Declines if it is symbolic.
double host_number(const Operand& number);

/// A `float` argument, as a run-time parameter.
inline Value float_parameter(double number, DType dtype) {
  return parameter(to_bits(number, dtype), dtype);
}

/// The greatest finite value, and for an integer type the nearest double.
double largest_finite(DType dtype);

}  // namespace bellows
