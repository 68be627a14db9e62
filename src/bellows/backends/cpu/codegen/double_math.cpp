#include "bellows/backends/cpu/codegen/double_math.h"

#include <numbers>

#include "bellows/backends/cpu/codegen/math_library.h"
#include "bellows/backends/cpu/codegen/math_pair.h"
#include "bellows/backends/cpu/codegen/math_steps.h"

// Each function keeps its leading terms in a pair, so that only its last rounding counts in full.

namespace bellows::cpu::math {
namespace {

// These come from scripts/fit_double_polynomials.py.
constexpr double kExp[] = {0.16666666666666669,    0.041666666666666664,   0.008333333333330055,
                           0.0013888888888886548,  0.00019841269863088255, 2.4801587317169235e-05,
                           2.7557268406190795e-06, 2.7557282931125736e-07, 2.51004110820149e-08,
                           2.091125490208877e-09};
constexpr double kAtanh[] = {0.4,
                             0.2857142857142937,
                             0.22222222221655138,
                             0.18181818335562422,
                             0.1538459494439715,
                             0.13334805679298412,
                             0.11706209953550312,
                             0.11723454509771844};
constexpr double kSin[] = {0.008333333333333333,   -0.00019841269841268958,
                           2.7557319222314896e-06, -2.5052107231097295e-08,
                           1.6058683300394297e-10, -7.595232617970743e-13};
constexpr double kCos[] = {0.041666666666666664,   -0.0013888888888887387,
                           2.480158729874837e-05,  -2.7557317262753467e-07,
                           2.0876144399012594e-09, -1.1382497845488828e-11};
constexpr double kAtan[] = {-0.3333333333333333,  0.19999999999998933,  -0.1428571428525851,
                            0.11111111035986847,  -0.09090902874969416, 0.07692017877237385,
                            -0.06658687414697743, 0.057529943904780285, -0.041034266985419496};
constexpr double kErfNear[] = {
    -0.37612638903183754,    0.11283791670955111,     -0.026866170645123838,
    0.005223977625303518,    -0.0008548327010033328,  0.00012055332214716276,
    -1.4925622504489842e-05, 1.6461446656928561e-06,  -1.6355118610877705e-07,
    1.4692484859133263e-08,  -1.1500357159785296e-09, 6.174097221305255e-11};
constexpr double kErfFar[] = {
    0.427583576155807,      -0.8196360443516935,    0.5697080079951411,     -0.1800761010525456,
    -0.025632378778924134,  0.027560994132451975,   0.006425220289869317,   -0.004427578825392752,
    -0.002550700288640695,  0.00028471052280882236, 0.0005945693437354847,  0.0006514895598658252,
    -0.0008222892207949663, 0.0008829744131586063,  -0.0009814738834281634, 0.0005483064936658074,
    -0.00011326977313880106};

/// The nearest double, and what that lacks.
struct Constant {
  double high;
  double low;

  Pair like(MathValue x, double factor = 1) const {
    return {x.splat(high * factor), x.splat(low * factor)};
  }
};

constexpr Constant kLn2 = {std::numbers::ln2, 2.3190468138462996e-17};
constexpr Constant kHalfPi = {std::numbers::pi / 2, 6.123233995736766e-17};
constexpr double kHalfPiThirdPart = -1.4973849048591698e-33;
constexpr Constant kThird = {1.0 / 3, 1.850371707708594e-17};
constexpr Constant kAtanOfHalf = {0.4636476090008061, 2.2698777452961687e-17};
constexpr Constant kErfSlope = {1.1283791670955126, 1.533545961316588e-17};
// Beyond it, reducing an angle takes more digits of pi.
constexpr double kLargestReducedAngle = 0x1p30;
// Below it, x + x * x rounds to x.
constexpr double kNegligible = 0x1p-54;

/// exp(x - n ln 2) - 1, where n is the integer nearest to x / ln 2.
Pair reduced_expm1(const Pair& x, MathValue n) {
  const MathValue head = multiply_add(n, -kLn2.high, x.high);  // This is exact.
  const MathValue rest = multiply_add(n, -kLn2.low, x.low);
  const MathValue r = head + rest;
  const Pair parabola =
      ordered_sum({head, multiply_add(head, rest, rest)}, exact_product(head, head * 0.5));
  return {parabola.high, multiply_add(polynomial(r, kExp), r * r * r, parabola.low)};
}

// As in float, a result that rounds to zero comes from a product with zero, and 2^n is applied as
// two factors.
MathValue exp(const Pair& x) {
  const MathValue vanishes = x.high < -745.14;
  const Pair clamped{at_least(at_most(x.high, 710), -746), select(abs(x.high) > 746, 0, x.low)};
  const auto [n, exponent] = round_product(clamped.high, 1 / kLn2.high, 2 * 1023);
  const Pair excess = reduced_expm1(clamped, n);
  const Pair growth = ordered_sum(n.splat(1), excess.high);
  const MathValue second = select(x.high < 0, 0x1p-512, n.splat(0x1p512));
  const MathValue first = ((exponent << 52) - second.bits()).from_bits();
  return (growth.high + (growth.low + excess.low)) * first * select(vanishes, 0, second);
}

/// Half of exp(x) - 1, because 2^1024 is no double. x is from -40 to 710.
Pair half_expm1(MathValue x) {
  const auto [n, exponent] = round_product(x, 1 / kLn2.high, 1022);
  const Pair excess = reduced_expm1({x, x.splat(0)}, n);
  const MathValue half_power = (exponent << 52).from_bits();
  return ordered_sum(exact_sum(half_power, x.splat(-0.5)),
                     {excess.high * half_power, excess.low * half_power});
}

MathValue expm1(MathValue x) {
  return select(abs(x) < kNegligible, x, half_expm1(at_least(at_most(x, 710), -40)).rounded() * 2);
}

MathValue tanh(MathValue x) {
  const Pair half = normalized(half_expm1(at_most(abs(x), 20) * 2));
  const Pair sum = exact_sum(half.high, x.splat(1));
  const MathValue magnitude = (half / Pair{sum.high, sum.low + half.low}).rounded();
  return select(abs(x) < kNegligible, x, times_sign_of(magnitude, x));
}

/// A positive, finite x as 2^exponent * (1 + ratio) / (1 - ratio), with the ratio near 0. Its
/// logarithm is then exponent * ln 2 + 2 atanh(ratio).
struct Split {
  Pair ratio;
  MathValue exponent;
};

Split split(MathValue x) {
  const MathValue subnormal = x < 0x1p-1022;
  const MathValue least = x.splat(std::numbers::sqrt2 / 2).bits();
  const MathValue bits = select(subnormal, x * 0x1p52, x).bits() + (x.splat(1).bits() - least);
  const MathValue significand = ((bits & (0x1p52 - 1)) + least).from_bits();
  // Few processors convert wide integers, so the exponent goes into the significand of 2^52.
  const MathValue biased = (((bits >> 52) & 0x7ff) | x.splat(0x1p52).bits()).from_bits();
  return {Pair{significand - 1, x.splat(0)} / ordered_sum(x.splat(1), significand),
          biased - select(subnormal, 0x1p52 + 1023 + 52, x.splat(0x1p52 + 1023))};
}

Pair leading_log_terms(const Split& x) {
  return ordered_sum(kLn2.like(x.exponent) * x.exponent, {x.ratio.high * 2, x.ratio.low * 2});
}

/// log(x) + addend, where the addend is tiny.
MathValue log_plus(MathValue x, MathValue addend) {
  const Split parts = split(x);
  const Pair leading = leading_log_terms(parts);
  const MathValue square = parts.ratio.high * parts.ratio.high;
  const MathValue series = multiply_add(polynomial(square, kAtanh), square, 2 * kThird.high);
  const MathValue rest = multiply_add(series, square * parts.ratio.high, leading.low + addend);
  return with_special_logs(x, leading.high + rest);
}

MathValue log1p(MathValue x) {
  const Pair sum = exact_sum(x, x.splat(1));
  return select(abs(x) < kNegligible, x, log_plus(sum.high, sum.low / sum.high));
}

// The exponent magnifies the logarithm's error up to 745 times, so the cubic term is a pair too.
MathValue pow(MathValue x, MathValue y) {
  const MathValue a = abs(x);
  const Split parts = split(a);
  const Pair square = parts.ratio * parts.ratio;
  const Pair series = ordered_sum(kThird.like(x, 2), square * polynomial(square.high, kAtanh));
  const Pair log = normalized(ordered_sum(leading_log_terms(parts), square * parts.ratio * series));
  return with_special_powers(x, y, exp(Pair{with_special_logs(a, log.high), log.low} * y));
}

/// An angle that is not negative, as whole quarter turns and the sine and cosine of the rest.
struct Angle {
  MathValue turns;
  Pair sine;
  Pair cosine;
};

Angle reduced_angle(MathValue a) {
  const auto [n, turns] = round_product(a, 1 / kHalfPi.high);
  const Pair second = exact_product(n, -kHalfPi.low);
  const Pair first = exact_sum(multiply_add(n, -kHalfPi.high, a), second.high);
  const MathValue r = first.high;
  const MathValue rest = first.low + multiply_add(n, -kHalfPiThirdPart, second.low);

  const auto [square, square_error] = exact_product(r, r);
  const Pair parabola = ordered_sum(a.splat(1), square * -0.5);
  const MathValue cosine_rest =
      multiply_add(-r, rest, multiply_add(square_error, -0.5, parabola.low));
  const Pair cube = Pair{square, square_error} * r;
  const Pair cubic = ordered_sum({r, rest * parabola.high}, cube * kThird.like(a, -0.5));
  return {turns,
          {cubic.high, multiply_add(polynomial(square, kSin), cube.high * square, cubic.low)},
          {parabola.high, multiply_add(polynomial(square, kCos), square * square, cosine_rest)}};
}

// sin(a + quarter_turns * pi / 2), for a >= 0.
MathValue shifted_sin(MathValue a, int quarter_turns) {
  const Angle angle = reduced_angle(a);
  const MathValue quadrant = angle.turns + quarter_turns;
  return times_sign_of(select((quadrant << 63) < 0, angle.cosine.rounded(), angle.sine.rounded()),
                       (quadrant << 62).from_bits());
}

MathValue tan(MathValue x) {
  const Angle angle = reduced_angle(abs(x));
  const MathValue is_odd = (angle.turns << 63) < 0;
  const Pair sine = normalized(angle.sine);
  const Pair cosine = normalized(angle.cosine);
  return times_sign_of((select(is_odd, -cosine, sine) / select(is_odd, sine, cosine)).rounded(), x);
}

MathValue erf(MathValue x) {
  const MathValue a = at_most(abs(x), 6);
  const Pair square = exact_product(a, a);
  const Pair slope = ordered_sum(kErfSlope.like(a), square * polynomial(square.high, kErfNear));
  const MathValue near = multiply_add(slope.high, a, slope.low * a);
  // erfc(a) is so small that its exponential needs no pairs.
  const auto [n, exponent] = round_product(square.high, -1 / kLn2.high, 1023);
  const MathValue r = multiply_add(n, -kLn2.high, -square.high) - square.low;
  const MathValue excess = multiply_add(multiply_add(polynomial(r, kExp), r, 0.5), r * r, r);
  const MathValue scaled = polynomial((a - 1) / (a + 2), kErfFar) * (exponent << 52).from_bits();
  const MathValue far = -multiply_add(excess, scaled, scaled) + 1;
  return times_sign_of(select(a < 1, near, far), x);
}

// The slope within the first octant is measured from the nearest of 0, 1/2 and 1.
MathValue atan2(MathValue y, MathValue x) {
  const MathValue is_steep = abs(y) > abs(x);
  const MathValue rise = select(is_steep, abs(x), abs(y));
  const MathValue longer = select(is_steep, abs(y), abs(x));
  const MathValue run = select(equal(longer, 0), 1, longer);
  const MathValue zero = x.splat(0);
  const MathValue is_high = rise > run * 0.72;
  const MathValue is_low = rise < run * 0.25;
  const MathValue centre = select(is_high, 1, select(is_low, 0, x.splat(0.5)));
  const Pair t = Pair{multiply_add(-centre, run, rise), zero} / ordered_sum(run, centre * rise);
  const MathValue square = t.high * t.high;
  const MathValue rest = multiply_add(polynomial(square, kAtan), square * t.high, t.low);
  const Pair start =
      select(is_high, kHalfPi.like(x, 0.5), select(is_low, {zero, zero}, kAtanOfHalf.like(x)));
  Pair angle = ordered_sum(start, {t.high, rest});
  angle = select(is_steep, ordered_sum(kHalfPi.like(x), -angle), angle);
  angle = select(x.bits() < 0, ordered_sum(kHalfPi.like(x, 2), -angle), angle);

  const auto is_moderate = [](MathValue a) {
    return equal(a, 0) | ((a > 0x1p-480) & (a < 0x1p480));
  };
  return with_library_where(!(is_moderate(rise) & is_moderate(run)), Prim::Atan2, y, x.value(),
                            times_sign_of(angle.rounded(), y));
}

// A quotient that has all its digits is at most one too large, and its remainder is exact.
MathValue fmod(MathValue x, MathValue y) {
  const MathValue divisor = abs(y);
  const MathValue quotient = trunc(abs(x) / divisor);
  const MathValue remainder = multiply_add(-quotient, divisor, abs(x));
  const MathValue ordinary = select(remainder < 0, remainder + divisor, remainder);
  return with_library_where(!((quotient < 0x1p52) & (divisor < kInfinity)), Prim::Fmod, x,
                            y.value(), times_sign_of(ordinary, x));
}

MathValue with_huge_angles(Prim prim, MathValue x, MathValue ordinary) {
  return with_library_where(abs(x) > kLargestReducedAngle, prim, x, nullptr, ordinary);
}

}  // namespace

MathValue apply_in_double(Prim prim, MathValue x, llvm::Value* y) {
  // Pairs need a fused `multiply_add`.
  if (instruction_set() == InstructionSet::Sse) return call_library(prim, x, y);
  switch (prim) {
    case Prim::Exp:
      return exp({x, x.splat(0)});
    case Prim::Expm1:
      return expm1(x);
    case Prim::Log:
      return log_plus(x, x.splat(-0.0));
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
    case Prim::Fmod:
      return fmod(x, x.with(y));
    default:
      return call_library(prim, x, y);
  }
}

}  // namespace bellows::cpu::math
