#include <cmath>
#include <numbers>

#include "bellows/torch/ops/float_functions.h"
#include "bellows/torch/ops/formulas.h"

namespace bellows {
namespace {

using Function = Value (*)(const Value&);
using std::numbers::ln2;
using std::numbers::pi;

LOWER(float_function<sqrt>, "sqrt");
LOWER(float_function<rsqrt>, "rsqrt");
LOWER(float_function<reciprocal>, "reciprocal");
LOWER(float_function<exp>, "exp");
LOWER(float_function<expm1>, "expm1");
LOWER(float_function<log>, "log");
LOWER(float_function<log1p>, "log1p");
LOWER(float_function<sin>, "sin");
LOWER(float_function<cos>, "cos");
LOWER(float_function<tan>, "tan");
LOWER(float_function<tanh>, "tanh");
LOWER(float_function<erf>, "erf");
LOWER(float_function<sigmoid>, "sigmoid");

Value power_of_two(const Value& x) { return pow(2, x); }
LOWER(float_function<power_of_two>, "exp2");

Value is_power_of_two(const Value& x) {
  constexpr int kSignAndExponentBits = 12;
  const Value normal = select(x < 1, x * 0x1p52, x);
  return eq(shift_left(float_bits(normal), kSignAndExponentBits), 0);
}

// Goes from the nearest power of the base, which is built by squaring so as to be exact.
template <int Base>
Value logarithm_in_float32(const Value& x) {
  constexpr int kMostExponent = Base == 2 ? 126 : 37;
  const double per_nat = 1 / std::log(Base);
  const Value whole = minimum(maximum(round(log(x) * per_nat), -kMostExponent), kMostExponent);
  const Value exponent = cast(abs(whole), DType::I32);
  Value power = like(1, x);
  for (int bit = 1; bit <= kMostExponent; bit *= 2) {
    power = select(ne(exponent & bit, 0), power * std::pow(Base, bit), power);
  }
  return whole + log1p(select(whole < 0, x * power - 1, (x - power) / power)) * per_nat;
}

// Programs take the floor of these, so a power of the base must give an exact integer.
template <int Base>
Value logarithm(const Value& x) {
  if (precise_type(x.dtype()) != DType::F64) return logarithm_in_float32<Base>(x);
  if (x.dtype() != DType::F64) {
    return log(cast(x, DType::F64)) * (1 / std::log(Base));
  }
  const Value result = log(x) / std::log(Base);
  const Value whole = round(result);
  if (Base == 2) {
    return select(is_power_of_two(x), whole, result);
  }
  // The power may be off in its last place. From 4 on, that is too little to show in a logarithm.
  const Value slack = select(abs(whole) < 4, 0, x * 0x1p-52);
  return select(abs(pow(Base, whole) - x) <= slack, whole, result);
}
LOWER(float_function<logarithm<2>>, "log2");
LOWER(float_function<logarithm<10>>, "log10");

Value other_leg(const Value& x) { return sqrt((1 - x) * (1 + x)); }

Value arc_sine(const Value& x) { return atan2(x, other_leg(x)); }
LOWER(float_function<arc_sine>, "asin");

Value arc_cosine(const Value& x) { return atan2(other_leg(x), x); }
LOWER(float_function<arc_cosine>, "acos");

Value arc_tangent(const Value& x) { return atan2(x, 1); }
LOWER(float_function<arc_tangent>, "atan");

// exp(x) / 2, which is still finite a little after exp(x) has overflowed.
Value half_exp(const Value& x) {
  const Value root = exp(0.5 * x);
  return 0.5 * root * root;
}

Value hyperbolic_sine(const Value& x) {
  constexpr double kOneTermSuffices = 20;
  const Value magnitude = abs(x);
  const Value excess = expm1(magnitude);
  const Value both_terms = 0.5 * (excess + excess / (excess + 1));
  return copy_sign(select(magnitude > kOneTermSuffices, half_exp(magnitude), both_terms), x);
}
LOWER(float_function<hyperbolic_sine>, "sinh");

Value hyperbolic_cosine(const Value& x) {
  const Value larger = half_exp(abs(x));
  return larger + 0.25 / larger;
}
LOWER(float_function<hyperbolic_cosine>, "cosh");

// From here on 1 is lost beside a square, which may itself overflow.
constexpr double kHuge = 0x1p28;

Value area_sine(const Value& x) {
  const Value magnitude = abs(x);
  const Value square = squared(x);
  const Value moderate = log1p(magnitude + square / (1 + sqrt(1 + square)));
  return copy_sign(select(magnitude > kHuge, log(magnitude) + ln2, moderate), x);
}
LOWER(float_function<area_sine>, "asinh");

Value area_cosine(const Value& x) {
  const Value excess = x - 1;
  const Value moderate = log1p(excess + sqrt(excess * (x + 1)));
  return select(x < 1, kNaN, select(x > kHuge, log(x) + ln2, moderate));
}
LOWER(float_function<area_cosine>, "acosh");

Value area_tangent(const Value& x) {
  const Value magnitude = abs(x);
  return copy_sign(0.5 * log1p(2 * magnitude / (1 - magnitude)), x);
}
LOWER(float_function<area_tangent>, "atanh");

Value sinc(const Value& x) {
  const Value phase = pi * x;
  return select(eq(x, 0), 1, sin(phase) / phase);
}
LOWER(float_function<sinc>, "sinc");

Value angle(const Value& x) { return select(is_nan(x), x, pi * cast(x < 0, x.dtype())); }
LOWER(float_function<angle>, "angle");

Value radians(const Value& x) { return x * (pi / 180); }
LOWER(float_function<radians>, "deg2rad");

Value degrees(const Value& x) { return x * (180 / pi); }
LOWER(float_function<degrees>, "rad2deg");

Value entropy(const Value& x) {
  return select(x < 0, -kInfinity, select(eq(x, 0), 0, -x * log(x)));
}
LOWER(float_function<entropy>, "special_entr");

Result logit(const Operand& self, std::optional<double> eps) {
  const auto op = Pointwise::to_floats({&self});
  Value x = op(self);
  if (eps && *eps >= 0) {
    require(!is_narrow_float(op.dtype()));
    const Value margin = float_parameter(*eps, x.dtype());
    x = select(x < margin, margin, minimum(x, 1 - margin));
  }
  return op.result(log(x / (1 - x)));
}
LOWER(logit, "logit");

Result logit_backward(const Operand& grad, const Operand& self, std::optional<double> eps) {
  const auto op = Pointwise::of_floats({&grad, &self});
  const Value x = op(self);
  const Value slope = op(grad) / (x * (1 - x));
  if (!eps || *eps < 0) {
    return op.result(select((x < 0) | (x > 1), kNaN, slope));
  }
  require(!is_narrow_float(op.dtype()));
  const Value margin = float_parameter(*eps, x.dtype());
  return op.result(select((x < margin) | (x > 1 - margin), 0, slope));
}
LOWER(logit_backward, "logit_backward");

template <Prim Operation>
Result signed_function(const Operand& self) {
  require(self.dtype() != DType::Bool);
  const Pointwise op({&self});
  return op.result(elementwise(Operation, {op(self)}));
}
LOWER(signed_function<Prim::Neg>, "neg");
LOWER(signed_function<Prim::Abs>, "abs");

template <Prim Operation>
Result rounding(const Operand& self) {
  require(self.dtype() != DType::Bool);
  const Pointwise op({&self});
  return op.result(is_float(op.dtype()) ? elementwise(Operation, {op(self)}) : op(self));
}
LOWER(rounding<Prim::Floor>, "floor");
LOWER(rounding<Prim::Ceil>, "ceil");
LOWER(rounding<Prim::Round>, "round");
LOWER(rounding<Prim::Trunc>, "trunc");

Result round_to_decimals(const Operand& self, int64_t decimals) {
  const auto op = Pointwise::of_floats({&self});
  const Value x = op(self);
  const Value scale = float_parameter(std::pow(10.0, std::abs(decimals)), x.dtype());
  return op.result(decimals < 0 ? round(x / scale) * scale : round(x * scale) / scale);
}
LOWER(round_to_decimals, "round.decimals");

Result fraction(const Operand& self) {
  const auto op = Pointwise::of_floats({&self});
  const Value x = op(self);
  return op.result(x - trunc(x));
}
LOWER(fraction, "frac");

// The sign of NaN is 0.
Result sign(const Operand& self) {
  const Pointwise op({&self});
  const Value x = op(self);
  if (op.dtype() == DType::Bool) {
    return op.result(x);
  }
  return op.result(cast(x > 0, x.dtype()) - cast(x < 0, x.dtype()));
}
LOWER(sign, "sign", "sgn");

Result has_sign_bit(const Operand& self) {
  const Pointwise op({&self});
  return op.result(is_float(op.dtype()) ? sign_bit(op(self)) : op(self) < 0, DType::Bool);
}
LOWER(has_sign_bit, "signbit");

template <Function Holds>
Result float_class(const Operand& self) {
  const Pointwise op({&self});
  return op.result(is_float(op.dtype()) ? Holds(op(self)) : constant(0, DType::Bool), DType::Bool);
}
LOWER(float_class<is_nan>, "isnan");
LOWER(float_class<is_infinite>, "isinf");

Value is_positive_infinity(const Value& x) { return eq(x, kInfinity); }
LOWER(float_class<is_positive_infinity>, "isposinf");

Value is_negative_infinity(const Value& x) { return eq(x, -kInfinity); }
LOWER(float_class<is_negative_infinity>, "isneginf");

Result nan_to_num(const Operand& self, std::optional<double> nan, std::optional<double> positive,
                  std::optional<double> negative) {
  const DType dtype = self.dtype();
  Value result = self.value();
  if (is_float(dtype)) {
    const Value x = widened(result);
    const double largest = largest_finite(dtype);
    const auto replace = [&](const Value& where, double number) {
      result = select(where, float_parameter(number, dtype), result);
    };
    replace(is_nan(x), nan.value_or(0));
    replace(is_positive_infinity(x), positive.value_or(largest));
    replace(is_negative_infinity(x), negative.value_or(-largest));
  }
  return {result, layout_like(self)};
}
LOWER(nan_to_num, "nan_to_num");

Result bitwise_not(const Operand& self) {
  require(!is_float(self.dtype()));
  const Pointwise op({&self});
  return op.result(~op(self));
}
LOWER(bitwise_not, "bitwise_not");

Result logical_not(const Operand& self) {
  const Pointwise op({&self}, DType::Bool);
  return op.result(~op(self));
}
LOWER(logical_not, "logical_not");

}  // namespace
}  // namespace bellows
