#include "bellows/backends/cpu/codegen/vector_math.h"

#include <llvm/IR/IntrinsicsX86.h>

#include <bit>
#include <numbers>

#include "bellows/backends/cpu/codegen/double_math.h"
#include "bellows/backends/cpu/codegen/math_library.h"
#include "bellows/backends/cpu/codegen/math_steps.h"
#include "bellows/support/error.h"

// A lane's result depends on its own argument only, never on its neighbours or on their number.

namespace bellows::cpu {
namespace math {
namespace {

// These come from scripts/fit_polynomials.py.
constexpr double kExp[] = {0.49999994, 0.16666521, 0.041668262, 0.00836867, 0.0013820912};
constexpr double kExpm1[] = {0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646};
constexpr double kLog1p[] = {-0.49999988, 0.33333325, -0.2500161, 0.20002013, -0.1660843,
                             0.14180596,  -0.132475,  0.12914729, -0.0762317};
constexpr double kSin[] = {-0.1666665, 0.008331838, -0.00019473334};
constexpr double kCos[] = {-0.5, 0.041666638, -0.0013886951, 2.4392224e-05};
constexpr double kTanhNear[] = {-0.3333328, 0.13331406, -0.053736515, 0.020628167, -0.005692296};
constexpr double kTanhFar[] = {1.9999994, 1.9999659, 1.3334123, 0.6703705, 0.2652545};
constexpr double kErfNear[] = {0.12837917,  -0.37612626,   0.11283579,  -0.026853347,
                               0.005187162, -0.0007997853, 7.806903e-05};
constexpr double kErfFar[] = {0.6297695,    -0.4154854,    0.004324227,
                              0.05080987,   -0.0037284298, -0.0054926244,
                              0.0013284655, 2.1708129e-05, -2.499333e-05};
constexpr double kTan[] = {0.999999998693808,       0.3333335994103101,   0.13332450685328123,
                           0.05407882127179839,     0.021197748531809814, 0.011034741305223077,
                           -0.00014638202972280708, 0.004487163319363401};
constexpr double kAtan[] = {0.9999999976324988,   -0.3333328365310543,   0.199982662441986,
                            -0.14261934737106824, 0.10942037764259792,   -0.08377333567216234,
                            0.057552381274242295, -0.030804852798608263, 0.010727072039504388,
                            -0.001753957121493241};
constexpr double kLog2[] = {2.885390081790091, 0.9617966733276231, 0.5770835881666717,
                            0.4116725077087852, 0.3407342963853687};
constexpr double kExp2[] = {0.6931471807045321,   0.24022651066561232,   0.05550410365991552,
                            0.009618038132041458, 0.0013333935055540736, 0.00015466756322946926,
                            1.519615654253873e-05};

constexpr double kLn2 = std::numbers::ln2;
constexpr double kHalfPi = std::numbers::pi / 2;
constexpr double kHalfPiRemainder = 6.123233995736766e-17;  // What a double cannot hold of it.
constexpr int32_t kSqrtHalfBits = std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2);
constexpr double kLargestReducedAngle = 0x1p20;

constexpr double in_float(double number) { return static_cast<float>(number); }

// x - n ln 2. The first part of ln 2 is so short that its product is exact.
MathValue minus_ln2_times(MathValue x, MathValue n) {
  constexpr double kHead = 0x1.62e4p-1;
  return multiply_add(n, kHead - kLn2, multiply_add(n, -kHead, x));
}

MathValue exp_near_zero(MathValue r) {
  return multiply_add(multiply_add(polynomial(r, kExp), r, 1), r, 1);
}

// Results that round to zero come from a mask or from a product with zero. Underflow would cost a
// hundred cycles on some processors, and softmax meets it at every masked position.
MathValue exp(MathValue x) {
  const MathValue vanishes = x < -103.98;
  x = at_most(x, 89);
  if (instruction_set() == InstructionSet::Avx512 && x.count() == 16) {
    constexpr int kCurrentRounding = 4;
    llvm::IRBuilderBase& builder = x.builder();
    const MathValue n = round_product(x, 1 / kLn2).n;
    return x.with(builder.CreateIntrinsic(
        x.type(), llvm::Intrinsic::x86_avx512_mask_scalef_ps_512,
        {exp_near_zero(minus_ln2_times(x, n)).value(), n.value(), x.splat(0).value(),
         builder.CreateBitCast((!vanishes).value(), builder.getInt16Ty()),
         builder.getInt32(kCurrentRounding)}));
  }
  x = at_least(x, -104);
  // 2^n may be no normal float, so it is applied as two factors.
  const auto [n, exponent] = round_product(x, 1 / kLn2, 2 * 127);
  const MathValue second = select(x.bits() < 0, 0x1p-64, x.splat(0x1p64));
  const MathValue first = ((exponent << 23) - second.bits()).from_bits();
  return exp_near_zero(minus_ln2_times(x, n)) * first * select(vanishes, 0, second);
}

MathValue expm1(MathValue x) {
  const MathValue clamped = at_least(at_most(x, 89), -20);
  const auto [n, exponent] = round_product(clamped, 1 / kLn2, 126);
  const MathValue r = minus_ln2_times(clamped, n);
  const MathValue near_zero = multiply_add(polynomial(r, kExpm1), r * r, r);
  // Half of 2^n, because 2^128 is no float.
  const MathValue half_power = (exponent << 23).from_bits();
  return select(abs(x) < 0x1p-25, x, multiply_add(near_zero, half_power, half_power - 0.5) * 2);
}

// The k for which x / 2^k lies between sqrt(1/2) and sqrt(2).
MathValue nearest_exponent(MathValue x) { return (x.bits() - kSqrtHalfBits) >> 23; }

MathValue over_power_of_two(MathValue x, MathValue k) { return (x.bits() - (k << 23)).from_bits(); }

/// A positive, finite x as significand * 2^exponent, with the significand near 1.
struct Split {
  MathValue significand;
  MathValue exponent;
};

Split split(MathValue x) {
  const MathValue subnormal = x < 0x1p-126;
  const MathValue normal = select(subnormal, x * 0x1p23, x);
  const MathValue k = nearest_exponent(normal);
  return {over_power_of_two(normal, k), select(subnormal, k - 23, k).to_float()};
}

// log((1 + f) 2^k).
MathValue log_of_parts(MathValue f, MathValue k) {
  return fused_multiply_add(k, kLn2, multiply_add(polynomial(f, kLog1p), f * f, f));
}

MathValue log(MathValue x) {
  const auto [significand, exponent] = split(x);
  return with_special_logs(x, log_of_parts(significand - 1, exponent));
}

MathValue log1p(MathValue x) {
  // 1 + x is rounded, so it only chooses k. Then (1 + x) / 2^k - 1 is formed from x itself.
  const MathValue sum = x + 1;
  const MathValue k = nearest_exponent(sum);
  const MathValue offset = multiply_add(over_power_of_two(x.splat(4), k), 0.25, -1);
  const MathValue ordinary = log_of_parts(over_power_of_two(x, k) + offset, k.to_float());
  return select(equal(x, 0), x, with_special_logs(sum, ordinary));
}

MathValue tanh(MathValue x) {
  const MathValue a = at_most(abs(x), 10);
  const MathValue square = a * a;
  const MathValue near = multiply_add(polynomial(square, kTanhNear), square * a, a);
  // 1 - 2 / (exp(2a) + 1), where errors of the exponential fade as it grows.
  const auto [n, exponent] = round_product(a, 2 / kLn2, 127);
  const MathValue r = multiply_add(n, -kLn2 / 2, a);
  const MathValue growth = multiply_add(polynomial(r, kTanhFar), r, 1);
  const MathValue far =
      a.splat(1) - a.splat(2) / multiply_add(growth, (exponent << 23).from_bits(), 1);
  return times_sign_of(select(a < 0.625, near, far), x);
}

MathValue erf(MathValue x) {
  const MathValue a = at_most(abs(x), 4);
  const MathValue near = multiply_add(polynomial(a * a, kErfNear), a, a);
  // The fourth root of 1 - erf is flat enough for a polynomial, which saves an exponential.
  const MathValue root = polynomial(a - 1, kErfFar);
  const MathValue square = root * root;
  return times_sign_of(select(a < 1, near, multiply_add(-square, square, 1)), x);
}

// sin(a + quarter_turns * pi / 2), for a >= 0. Sine and cosine of one angle share nearly all of it.
MathValue shifted_sin(MathValue a, int quarter_turns) {
  constexpr double kFirst = in_float(kHalfPi);
  constexpr double kSecond = in_float(kHalfPi - kFirst);
  constexpr double kThird = kHalfPi - kFirst - kSecond + kHalfPiRemainder;
  const auto [n, turns] = round_product(a, 1 / kHalfPi);
  MathValue r = a;
  for (const double part : {kFirst, kSecond, kThird}) r = fused_multiply_add(n, -part, r);
  const MathValue square = r * r;
  const MathValue sine = multiply_add(polynomial(square, kSin), square * r, r);
  const MathValue cosine = multiply_add(polynomial(square, kCos), square, 1);
  const MathValue quadrant = turns + quarter_turns;
  return times_sign_of(select((quadrant << 31) < 0, cosine, sine), (quadrant << 30).from_bits());
}

// Tangents and powers magnify the errors of their first steps, so they are computed in double.
MathValue tan(MathValue x) {
  constexpr double kHead = 0x1.921fb544p0;
  const MathValue a = abs(x).widened();
  const auto [n, turns] = round_product(a, 1 / kHalfPi);
  const MathValue r =
      multiply_add(n, kHead - kHalfPi - kHalfPiRemainder, multiply_add(n, -kHead, a));
  const MathValue tangent = polynomial(r * r, kTan) * r;
  return times_sign_of(select((turns << 63) < 0, a.splat(-1) / tangent, tangent).narrowed(), x);
}

MathValue pow(MathValue x, MathValue y) {
  const MathValue a = abs(x);
  const auto [significand, exponent] = split(a);
  const MathValue ratio = (significand.widened() - 1) / (significand.widened() + 1);
  const MathValue log2 = multiply_add(polynomial(ratio * ratio, kLog2), ratio,
                                      with_special_logs(a, exponent).widened());
  const MathValue z = at_least(at_most(log2 * y.widened(), 200), -200);
  const auto [n, power] = round_product(z, 1, 1023);
  const MathValue r = z - n;
  const MathValue magnitude =
      (multiply_add(polynomial(r, kExp2), r, 1) * (power << 52).from_bits()).narrowed();
  return with_special_powers(x, y, magnitude);
}

MathValue atan2(MathValue y, MathValue x) {
  const MathValue is_steep = abs(y) > abs(x);
  // Zeros and infinities have no quotient.
  const MathValue is_diagonal = equal(abs(y), abs(x));
  const MathValue rise =
      select(is_diagonal, select(equal(y, 0), 0, y.splat(1)), select(is_steep, abs(x), abs(y)));
  const MathValue run = select(is_diagonal, 1, select(is_steep, abs(y), abs(x)));
  const MathValue slope = rise.widened() / run.widened();
  const MathValue in_octant = polynomial(slope * slope, kAtan) * slope;
  const MathValue in_quadrant = select(is_steep, -in_octant + kHalfPi, in_octant);
  const MathValue angle = select(x.bits() < 0, -in_quadrant + 2 * kHalfPi, in_quadrant);
  return times_sign_of(angle.narrowed(), y);
}

// Reducing a huge angle takes hundreds of digits of pi, which the C library has.
MathValue with_huge_angles(Prim prim, MathValue x, MathValue ordinary) {
  return with_library_where(abs(x) > kLargestReducedAngle, prim, x, nullptr, ordinary);
}

MathValue apply(Prim prim, MathValue x, llvm::Value* y) {
  if (!x.type()->getScalarType()->isFloatTy()) return apply_in_double(prim, x, y);
  switch (prim) {
    case Prim::Exp:
      return exp(x);
    case Prim::Expm1:
      return expm1(x);
    case Prim::Log:
      return log(x);
    case Prim::Log1p:
      return log1p(x);
    case Prim::Sin:
      return with_huge_angles(prim, x, times_sign_of(shifted_sin(abs(x), 0), x));
    case Prim::Cos:
      return with_huge_angles(prim, x, shifted_sin(abs(x), 1));
    case Prim::Tan:
      return with_huge_angles(prim, x, tan(x));
    case Prim::Tanh:
      return tanh(x);
    case Prim::Erf:
      return erf(x);
    case Prim::Pow:
      return pow(x, x.with(y));
    case Prim::Atan2:
      return atan2(x, x.with(y));
    default:
      return apply_in_double(prim, x.widened(), y ? x.with(y).widened().value() : nullptr)
          .narrowed();
  }
}

}  // namespace
}  // namespace math

llvm::Value* emit_math(llvm::IRBuilderBase& builder, Prim prim, llvm::Value* x, llvm::Value* y) {
  ensure(info(prim).category == Category::Math && (y != nullptr) == (info(prim).arity == 2),
         "emit_math got ", info(prim).name, " with the wrong operands");
  return math::apply(prim, {builder, x}, y).value();
}

}  // namespace bellows::cpu
