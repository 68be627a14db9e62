// Operators on the representation of floats. They work on bits, since a back end's arithmetic may
// take subnormal numbers for 0.

#include "bellows/torch/ops/formulas.h"
#include "bellows/torch/ops/pointwise.h"

namespace bellows {
namespace {

Value without_sign(const Value& bits) {
  return bits & constant_bits(highest_bits(bits.dtype()), bits.dtype());
}

Results mantissa_and_exponent(const Operand& self) {
  const auto op = Pointwise::of_floats({&self});
  const Value x = op(self);
  const bool is_double = x.dtype() == DType::F64;
  const int digits = is_double ? 52 : 23;
  const int64_t exponent_of_half = is_double ? 1022 : 126;
  const int64_t least_normal = int64_t{1} << digits;

  // The bits of a subnormal number, read as an integer, are a normal multiple of it.
  const Value magnitude = without_sign(float_bits(x));
  const Value is_subnormal = magnitude < least_normal;
  const Value normal = select(is_subnormal, float_bits(cast(magnitude, x.dtype())), magnitude);
  const Value biased = shift_right(normal, digits);
  const Value exponent =
      select(is_subnormal, biased - (exponent_of_half + digits), biased) - exponent_of_half;
  const Value mantissa =
      bitcast((normal & (least_normal - 1)) | (exponent_of_half << digits), x.dtype());
  const Value has_parts = is_finite(x) & ne(magnitude, 0);
  const Layout layout = layout_like(self);
  return {{cast(select(has_parts, copy_sign(mantissa, x), x), self.dtype()), layout},
          {cast(select(has_parts, exponent, 0), DType::I32), layout}};
}
LOWER(mantissa_and_exponent, "frexp.Tensor");

Result next_after(const Operand& self, const Operand& other) {
  const auto op = Pointwise::of_floats({&self, &other});
  const auto bits_of = [&](const Operand& operand) {
    const Value x = op.aligned(operand.as(op.dtype()));
    return is_narrow_float(op.dtype()) ? bitcast(x, DType::I16) : float_bits(x);
  };
  const auto in_order = [](const Value& bits) {
    return select(bits < 0, -without_sign(bits), bits);
  };
  const Value from = bits_of(self);
  const Value to = bits_of(other);
  const Value start = in_order(from);
  const Value goal = in_order(to);
  const Value shrinks = (start < goal) ^ (start > 0);
  const Value least = (to ^ without_sign(to)) | 1;
  const Value moved = select(eq(start, 0), least, select(shrinks, from - 1, from + 1));
  const Value next = bitcast(select(eq(start, goal), to, moved), op.dtype());
  return op.result(select(is_nan(op(self)) | is_nan(op(other)), kNaN, next));
}
LOWER(next_after, "nextafter");

}  // namespace
}  // namespace bellows
