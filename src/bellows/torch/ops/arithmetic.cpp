#include <numbers>

#include "bellows/torch/ops/formulas.h"
#include "bellows/torch/ops/pointwise.h"

namespace bellows {
namespace {

Value times_alpha(const Pointwise& op, const Operand& term, const Operand& alpha) {
  require(alpha.dtype() != DType::Bool || op.dtype() == DType::Bool);
  require(!is_float(alpha.dtype()) || is_float(op.dtype()));
  if (alpha.host_value() == 1.0) {
    return op(term);
  }
  const Value factor = op.rounded_coefficient(alpha);
  return op.dtype() == DType::Bool ? op(term) & factor : op(term) * factor;
}

Result add(const Operand& self, const Operand& other, const Operand& alpha) {
  const Pointwise op({&self, &other});
  const Value term = times_alpha(op, other, alpha);
  return op.result(op.dtype() == DType::Bool ? op(self) | term : op(self) + term);
}
LOWER(add, "add.Tensor", "add.Scalar");

Result subtract(const Operand& self, const Operand& other, const Operand& alpha) {
  require(self.dtype() != DType::Bool && other.dtype() != DType::Bool);
  const Pointwise op({&self, &other});
  return op.result(op(self) - times_alpha(op, other, alpha));
}
LOWER(subtract, "sub.Tensor", "sub.Scalar");

Result subtract_from(const Operand& subtrahend, const Operand& minuend, const Operand& alpha) {
  return subtract(minuend, subtrahend, alpha);
}
LOWER(subtract_from, "rsub.Tensor", "rsub.Scalar");

// A lone factor or divisor is not rounded to a narrow float first.
Value scale_operand(const Pointwise& op, const Operand& operand) {
  return operand.rank() == 0 ? operand.as(arithmetic_type(op.dtype())) : op(operand);
}

Result multiply(const Operand& self, const Operand& other) {
  const Pointwise op({&self, &other});
  return op.result(op.dtype() == DType::Bool ? op(self) & op(other)
                                             : op(self) * scale_operand(op, other));
}
LOWER(multiply, "mul.Tensor", "mul.Scalar");

Result divide(const Operand& self, const Operand& other) {
  const auto op = Pointwise::to_floats({&self, &other});
  return op.result(op(self) / scale_operand(op, other));
}
LOWER(divide, "div.Tensor", "div.Scalar");

Value integer_divisor(const Pointwise& op, const Operand& divisor) {
  require(op.dtype() != DType::Bool);
  if (const std::optional<double> number = divisor.host_value()) {
    require(to_bits(*number, op.dtype()) != 0);
    return op(divisor);
  }
  const Value value = op(divisor);
  const Value is_unused = eq(size_value(product(op.shape())), 0);
  return checked(value, reduce_all(ne(value, 0), Combiner::Min) | is_unused, ErrorKind::Runtime,
                 "ZeroDivisionError");
}

// Whether division rounded up where Python's rounds down.
Value opposes(const Value& remainder, const Value& divisor) {
  return ne(remainder, 0) & ((remainder < 0) ^ (divisor < 0));
}

Result divide_toward_zero(const Operand& self, const Operand& other) {
  const Pointwise op({&self, &other});
  if (!is_float(op.dtype())) {
    const Value divisor = integer_divisor(op, other);
    return op.result(op(self) / divisor);
  }
  const Value quotient = op(self) / scale_operand(op, other);
  return op.result(trunc(other.rank() == 0 ? quotient : widened(cast(quotient, op.dtype()))));
}

// floor(a / b) would be off by one where the quotient rounds up to an integer.
Value floored_quotient(const Value& a, const Value& b) {
  const Value remainder = fmod(a, b);
  const Value nearly_whole = (a - remainder) / b - cast(opposes(remainder, b), a.dtype());
  const Value below = floor(nearly_whole);
  const Value whole = select(nearly_whole - below > 0.5, below + 1, below);
  const Value quotient = a / b;
  return select(eq(b, 0), quotient, select(eq(nearly_whole, 0), copy_sign(whole, quotient), whole));
}

Result floor_divide(const Operand& self, const Operand& other) {
  const Pointwise op({&self, &other});
  const Value a = op(self);
  if (is_float(op.dtype())) {
    return op.result(floored_quotient(a, scale_operand(op, other)));
  }
  const Value b = integer_divisor(op, other);
  const Value quotient = a / b;
  return op.result(quotient - cast(opposes(a - quotient * b, b), a.dtype()));
}
LOWER(floor_divide, "floor_divide", "floor_divide.Scalar");

Result divide_and_round(const Operand& self, const Operand& other,
                        std::optional<std::string_view> mode) {
  if (!mode) {
    return divide(self, other);
  }
  require(mode == "trunc" || mode == "floor");
  return mode == "trunc" ? divide_toward_zero(self, other) : floor_divide(self, other);
}
LOWER(divide_and_round, "div.Tensor_mode", "div.Scalar_mode");

template <bool HasDivisorsSign>
Result remainder(const Operand& self, const Operand& other) {
  const Pointwise op({&self, &other});
  const Value b = is_float(op.dtype()) ? op(other) : integer_divisor(op, other);
  const Value rest = is_float(op.dtype()) ? fmod(op(self), b) : op(self) % b;
  return op.result(HasDivisorsSign ? select(opposes(rest, b), rest + b, rest) : rest);
}
LOWER(remainder<false>, "fmod.Tensor", "fmod.Scalar");
LOWER(remainder<true>, "remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor");

Value integer_power(const Value& base, const Value& exponent) {
  const int bits = 8 * byte_size(base.dtype()) - (is_signed(base.dtype()) ? 1 : 0);
  Value result = like(1, base);
  Value square = base;
  for (int bit = 0; bit < bits; ++bit) {
    result = select(ne(exponent & (int64_t{1} << bit), 0), result * square, result);
    square = squared(square);
  }
  // Of the negative powers only those of 1 and -1 are whole, and parity alone decides them.
  return select((exponent < 0) & ne(abs(base), 1), 0, result);
}

Result power(const Operand& self, const Operand& exponent) {
  const Pointwise op({&self, &exponent});
  require(op.dtype() != DType::Bool);
  return op.result(is_float(op.dtype()) ? pow(op(self), op(exponent))
                                        : integer_power(op(self), op(exponent)));
}
LOWER(power, "pow.Tensor_Tensor");

Result power_of_number(const Operand& self, const Operand& exponent) {
  return {power(self, exponent).value};
}
LOWER(power_of_number, "pow.Scalar");

// Null unless eager has a formula of its own for this exponent.
Value special_power(const Value& x, double exponent, DType dtype) {
  if (exponent == 0) {
    return like(1, x);
  }
  if (exponent == 1) {
    return x;
  }
  if (exponent == 2) {
    return squared(x);
  }
  if (exponent == 3) {
    return squared(x) * x;
  }
  if (exponent == -1) {
    return reciprocal(x);
  }
  if (exponent == -2) {
    return reciprocal(squared(x));
  }
  if ((exponent == 0.5 || exponent == -0.5) && dtype != DType::F16) {
    return exponent > 0 ? sqrt(x) : rsqrt(x);
  }
  return {};
}

Result power_by_number(const Operand& self, const Operand& exponent) {
  const Pointwise op({&self}, result_type({&self, &exponent}));
  require(op.dtype() != DType::Bool);
  const Value x = op(self);
  if (!is_float(op.dtype())) {
    require(host_number(exponent) >= 0);
  }
  if (const std::optional<double> number = exponent.host_value()) {
    if (const Value result = special_power(x, *number, op.dtype())) {
      return op.result(result);
    }
  }
  const Value y = op.rounded_coefficient(exponent);
  return op.result(is_float(op.dtype()) ? pow(x, y) : integer_power(x, y));
}
LOWER(power_by_number, "pow.Tensor_Scalar");

Result add_product(const Operand& self, const Operand& a, const Operand& b, const Operand& scale) {
  const Pointwise op({&self, &a, &b});
  require(op.dtype() != DType::Bool);
  return op.result(op(self) + op.coefficient(scale) * op(a) * op(b));
}
LOWER(add_product, "addcmul");

Result add_quotient(const Operand& self, const Operand& a, const Operand& b, const Operand& scale) {
  require(is_float(a.dtype()) || is_float(b.dtype()));
  const Pointwise op({&self, &a, &b});
  return op.result(op(self) + op.coefficient(scale) * op(a) / op(b));
}
LOWER(add_quotient, "addcdiv");

// Starting from the nearer end makes the weights 0 and 1 exact.
Result lerp(const Operand& self, const Operand& end, const Operand& weight) {
  require(is_float(self.dtype()) && end.dtype() == self.dtype());
  require(weight.rank() == 0 || weight.dtype() == self.dtype());
  const Pointwise op({&self, &end, weight.is_number() ? nullptr : &weight});
  require(op.dtype() == self.dtype());
  const Value from = op(self);
  const Value to = op(end);
  const Value share = weight.is_number() ? op.coefficient(weight) : op(weight);
  const Value is_small = abs(share) < 0.5;
  return op.result(select(is_small, from, to) + select(is_small, share, share - 1) * (to - from));
}
LOWER(lerp, "lerp.Scalar", "lerp.Tensor");

Value cross_product(const Operand& self, const Operand& other, int64_t given_dim) {
  require(self.rank() > 0 && self.rank() == other.rank());
  require(self.dtype() == other.dtype() && self.dtype() != DType::Bool);
  const int dim = wrap_dim(given_dim, self.rank());
  require_equal({self.size(dim), other.size(dim)}, {3, 3});
  const Pointwise op({&self, &other});
  const Value a = op(self);
  const Value b = op(other);
  const auto term = [&](int i, int j) { return slice(a, dim, i, 1) * slice(b, dim, j, 1); };
  const Value crossed =
      concat({term(1, 2) - term(2, 1), term(2, 0) - term(0, 2), term(0, 1) - term(1, 0)}, dim);
  return cast(crossed, op.dtype());
}
LOWER(cross_product, "linalg_cross");

using Function = Value (*)(const Value&, const Value&);

template <Function Apply>
Result promoting_function(const Operand& self, const Operand& other) {
  const auto op = Pointwise::to_floats({&self, &other});
  return op.result(Apply(op(self), op(other)));
}
LOWER(promoting_function<atan2>, "atan2");
LOWER(promoting_function<copy_sign>, "copysign.Tensor", "copysign.Scalar");

template <Value (*Logarithm)(const Value&)>
Value times_logarithm(const Value& x, const Value& y) {
  return select(eq(x, 0) & ~is_nan(y), 0, x * Logarithm(y));
}
LOWER(promoting_function<times_logarithm<log>>, "xlogy.Tensor", "xlogy.Scalar_Self",
      "xlogy.Scalar_Other");
LOWER(promoting_function<times_logarithm<log1p>>, "special_xlog1py", "special_xlog1py.self_scalar",
      "special_xlog1py.other_scalar");

template <Function Apply>
Result float_function(const Operand& self, const Operand& other) {
  const auto op = Pointwise::of_floats({&self, &other});
  return op.result(Apply(op(self), op(other)));
}

// In two steps, since the power alone may overflow where the product does not.
Result scale_by_power_of_two(const Operand& self, const Operand& exponent) {
  const auto op = Pointwise::to_floats({&self, &exponent});
  if (is_float(exponent.dtype()) || !is_float(self.dtype())) {
    // Eager multiplies by a tensor of powers, which for some dtypes is always contiguous.
    const bool is_contiguous = self.dtype() == DType::F32 || !is_float(self.dtype());
    const Operand powers = is_contiguous ? Operand(exponent.value()) : exponent;
    return {op.result(op(self) * widened(cast(pow(2, op(exponent)), op.dtype()))).value,
            pointwise_layout(op.shape(), {&self, &powers})};
  }
  const Value whole = minimum(maximum(op.aligned(exponent.as(DType::F64)), -2046), 2046);
  const Value half = floor(0.5 * whole);
  return op.result(cast(op(self), DType::F64) * pow(2, half) * pow(2, whole - half));
}
LOWER(scale_by_power_of_two, "ldexp.Tensor");

Value hypotenuse(const Value& a, const Value& b) {
  const Value longer = maximum(abs(a), abs(b));
  const Value ratio = minimum(abs(a), abs(b)) / longer;
  const Value length = select(eq(longer, 0), 0, longer * sqrt(1 + squared(ratio)));
  return select(is_infinite(a) | is_infinite(b), kInfinity, length);
}
LOWER(float_function<hypotenuse>, "hypot");

LOWER(float_function<log_add_exp>, "logaddexp");

Value log_add_exp2(const Value& a, const Value& b) {
  return maximum(a, b) + log1p(pow(2, -gap(a, b))) * std::numbers::log2e;
}
LOWER(float_function<log_add_exp2>, "logaddexp2");

}  // namespace
}  // namespace bellows
