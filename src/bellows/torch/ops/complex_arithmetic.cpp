// Elementwise operators in which the parts of complex numbers meet. A real operand is given an
// imaginary part of 0 and multiplied out, as in eager, so `inf * 0` makes the same NaNs.

#include "bellows/torch/lowering/complex_lowering.h"
#include "bellows/torch/ops/complex_math.h"
#include "bellows/torch/ops/formulas.h"
#include "bellows/torch/ops/pointwise.h"

namespace bellows {
namespace {

Complex parts(const Pointwise& op, const ComplexOperand& z) {
  return {op(z.real), op(z.imaginary)};
}

Complex coefficient(const Pointwise& op, const ComplexOperand& number) {
  return {op.coefficient(number.real), op.coefficient(number.imaginary)};
}

Result result_of(const Pointwise& op, const Value& x) { return op.result(x, x.dtype()); }

Result result_of(const Pointwise& op, const Complex& z) {
  Result result = op.result(z.real);
  result.imaginary = op.result(z.imaginary).value;
  return result;
}

template <typename... Others>
Pointwise meeting_of(const Others&... operands) {
  // Otherwise only a coefficient is complex, which is an error.
  require((operands.is_complex || ...));
  Pointwise op({&operands.real...});
  require(!is_narrow_float(op.dtype()), "Bellows does not compile complex32");
  return op;
}

Complex from_parts(const Value& real, const Value& imaginary) { return {real, imaginary}; }

Complex from_polar(const Value& length, const Value& angle) {
  return {length * cos(angle), length * sin(angle)};
}

template <Complex (*Make)(const Value&, const Value&)>
Result from_reals(const Operand& first, const Operand& second) {
  require(first.dtype() == second.dtype());
  const auto op = Pointwise::of_floats({&first, &second});
  return result_of(op, Make(op(first), op(second)));
}
LOWER(from_reals<from_parts>, "complex");
LOWER(from_reals<from_polar>, "polar");

Result conjugate_of_real(const Operand& self) { return {self.value(), layout_like(self)}; }
LOWER(conjugate_of_real, "_conj_physical", "conj_physical.out", "conj_physical_");

template <auto Apply>
Result unary(const ComplexOperand& self) {
  const Pointwise op = meeting_of(self);
  return result_of(op, Apply(parts(op, self)));
}
LOWER_COMPLEX(unary<conjugate>, "_conj_physical", "conj_physical.out", "conj_physical_");
LOWER_COMPLEX(unary<negated>, "neg");
LOWER_COMPLEX(unary<inverse>, "reciprocal");
LOWER_COMPLEX(unary<magnitude>, "abs");
LOWER_COMPLEX(unary<phase>, "angle");
LOWER_COMPLEX(unary<direction>, "sgn");
LOWER_COMPLEX(unary<square_root>, "sqrt");
LOWER_COMPLEX(unary<exponential>, "exp");
LOWER_COMPLEX(unary<exponential_minus_one>, "expm1");
LOWER_COMPLEX(unary<logarithm>, "log");

Complex inverse_root(const Complex& z) { return inverse(square_root(z)); }
LOWER_COMPLEX(unary<inverse_root>, "rsqrt");

Complex logistic(const Complex& z) { return inverse(one_like(z) + exponential(negated(z))); }
LOWER_COMPLEX(unary<logistic>, "sigmoid");

template <Value (*Holds)(const Value&)>
Value of_either_part(const Complex& z) {
  return Holds(z.real) | Holds(z.imaginary);
}
LOWER_COMPLEX(unary<of_either_part<is_nan>>, "isnan");
LOWER_COMPLEX(unary<of_either_part<is_infinite>>, "isinf");

template <auto Apply>
Result binary(const ComplexOperand& self, const ComplexOperand& other) {
  const Pointwise op = meeting_of(self, other);
  return result_of(op, Apply(parts(op, self), parts(op, other)));
}

Complex times(const Complex& a, const Complex& b) { return a * b; }
LOWER_COMPLEX(binary<times>, "mul.Tensor", "mul.Scalar");

Complex logistic_gradient(const Complex& gradient, const Complex& y) {
  return gradient * conjugate((one_like(y) + negated(y)) * y);
}
LOWER_COMPLEX(binary<logistic_gradient>, "sigmoid_backward");

Complex over(const Complex& a, const Complex& b) { return a / b; }
LOWER_COMPLEX(binary<over>, "div.Tensor", "div.Scalar");

Result divide_unrounded(const ComplexOperand& self, const ComplexOperand& other,
                        std::optional<std::string_view> rounding) {
  require(!rounding);
  return binary<over>(self, other);
}
LOWER_COMPLEX(divide_unrounded, "div.Tensor_mode", "div.Scalar_mode");

Value are_equal(const Complex& a, const Complex& b) {
  return eq(a.real, b.real) & eq(a.imaginary, b.imaginary);
}
LOWER_COMPLEX(binary<are_equal>, "eq.Tensor", "eq.Scalar");

Value differ(const Complex& a, const Complex& b) { return ~are_equal(a, b); }
LOWER_COMPLEX(binary<differ>, "ne.Tensor", "ne.Scalar");

Result add(const ComplexOperand& self, const ComplexOperand& other, const ComplexOperand& alpha) {
  require(alpha.real.dtype() != DType::Bool);
  const Pointwise op = meeting_of(self, other);
  return result_of(op, parts(op, self) + coefficient(op, alpha) * parts(op, other));
}
LOWER_COMPLEX(add, "add.Tensor", "add.Scalar");

Result subtract(const ComplexOperand& self, const ComplexOperand& other,
                const ComplexOperand& alpha) {
  for (const ComplexOperand* z : {&self, &other, &alpha}) require(z->real.dtype() != DType::Bool);
  const Pointwise op = meeting_of(self, other);
  const auto [real, imaginary] = coefficient(op, alpha);
  const Complex factor{-real, alpha.is_complex ? -imaginary : imaginary};
  return result_of(op, parts(op, self) + factor * parts(op, other));
}
LOWER_COMPLEX(subtract, "sub.Tensor", "sub.Scalar");

Result subtract_from(const ComplexOperand& subtrahend, const ComplexOperand& minuend,
                     const ComplexOperand& alpha) {
  return subtract(minuend, subtrahend, alpha);
}
LOWER_COMPLEX(subtract_from, "rsub.Tensor", "rsub.Scalar");

template <Complex (*Apply)(const Complex&, const Complex&)>
Result add_scaled(const ComplexOperand& self, const ComplexOperand& a, const ComplexOperand& b,
                  const ComplexOperand& scale) {
  require(Apply == times || is_float(a.real.dtype()) || is_float(b.real.dtype()));
  const Pointwise op = meeting_of(self, a, b);
  return result_of(op,
                   parts(op, self) + Apply(coefficient(op, scale) * parts(op, a), parts(op, b)));
}
LOWER_COMPLEX(add_scaled<times>, "addcmul");
LOWER_COMPLEX(add_scaled<over>, "addcdiv");

LOWER_COMPLEX(binary<power>, "pow.Tensor_Tensor");

// The value of a number that is neither symbolic nor off the real axis.
std::optional<double> real_value(const ComplexOperand& number) {
  const bool is_real = !number.is_complex || number.imaginary.host_value() == 0.0;
  return is_real ? number.real.host_value() : std::nullopt;
}

Result power_of_number(const ComplexOperand& self, const ComplexOperand& exponent) {
  const Pointwise op = meeting_of(self, exponent);
  const Complex base = parts(op, self);
  Result result =
      result_of(op, real_value(self) == 1.0 ? one_like(base) : power(base, parts(op, exponent)));
  result.layout.clear();
  return result;
}
LOWER_COMPLEX(power_of_number, "pow.Scalar");

// Nothing unless eager has a formula of its own for this exponent.
std::optional<Complex> special_power(const Complex& z, std::optional<double> exponent) {
  if (exponent == 0.0) return one_like(z);
  if (exponent == 1.0) return z;
  if (exponent == 2.0) return z * z;
  if (exponent == 3.0) return z * z * z;
  if (exponent == -1.0) return inverse(z);
  if (exponent == -2.0) return inverse(z * z);
  if (exponent == 0.5) return square_root(z);
  if (exponent == -0.5) return inverse_root(z);
  return std::nullopt;
}

Result power_by_number(const ComplexOperand& self, const ComplexOperand& exponent) {
  const Pointwise op({&self.real}, meeting_of(self, exponent).dtype());
  const Complex base = parts(op, self);
  const std::optional<Complex> special = special_power(base, real_value(exponent));
  return result_of(op, special ? *special : power(base, coefficient(op, exponent)));
}
LOWER_COMPLEX(power_by_number, "pow.Tensor_Scalar");

}  // namespace
}  // namespace bellows
