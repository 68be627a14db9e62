#include "bellows/backends/cpu/codegen/vector_math.h"

#include <gtest/gtest.h>

#include <bit>
#include <cfenv>
#include <cfloat>
#include <cmath>
#include <limits>
#include <random>
#include <span>

#include "../jit/mapping_kernel.h"
#include "bellows/backends/cpu/target/host.h"
#include "bellows/support/error.h"

namespace bellows::cpu {
namespace {

struct Function {
  const char* name;
  Prim prim;
  long double (*exact)(long double, long double);
  double (*library)(double, double);
  double ulps;  // In float.
};

Function function(const char* name, Prim prim, auto formula, double ulps) {
  return {name, prim, formula, formula, ulps};
}

const Function kFunctions[] = {
    function(
        "exp", Prim::Exp, [](auto x, auto) { return std::exp(x); }, 1.5),
    function(
        "expm1", Prim::Expm1, [](auto x, auto) { return std::expm1(x); }, 2),
    function(
        "log", Prim::Log, [](auto x, auto) { return std::log(x); }, 1.5),
    function(
        "log1p", Prim::Log1p, [](auto x, auto) { return std::log1p(x); }, 1.5),
    function(
        "sin", Prim::Sin, [](auto x, auto) { return std::sin(x); }, 2),
    function(
        "cos", Prim::Cos, [](auto x, auto) { return std::cos(x); }, 2),
    function(
        "tan", Prim::Tan, [](auto x, auto) { return std::tan(x); }, 2),
    function(
        "tanh", Prim::Tanh, [](auto x, auto) { return std::tanh(x); }, 2),
    function(
        "erf", Prim::Erf, [](auto x, auto) { return std::erf(x); }, 2),
    function(
        "pow", Prim::Pow, [](auto x, auto y) { return std::pow(x, y); }, 1),
    function(
        "atan2", Prim::Atan2, [](auto x, auto y) { return std::atan2(x, y); }, 2),
    function(
        "fmod", Prim::Fmod, [](auto x, auto y) { return std::fmod(x, y); }, 0),
};

template <typename T>
std::vector<T> evaluate(Prim prim, int lanes, std::vector<T> x, std::vector<T> y) {
  const LoadedCode loaded = load_code({mapping_request(
      text("math test ", static_cast<int>(prim), " ", lanes, " ", sizeof(T)),
      sizeof(T) == 4 ? llvm::Type::getFloatTy : llvm::Type::getDoubleTy, lanes,
      [prim](llvm::IRBuilderBase& builder, llvm::Value* first, llvm::Value* second) {
        return emit_math(builder, prim, first, info(prim).arity == 2 ? second : nullptr);
      })});
  const size_t size = x.size();
  const size_t step = std::max(lanes, 1);
  x.resize(size + step);
  y.resize(size + step);
  const MappingKernel kernel = as_mapping(*loaded.functions[0]);
  kernel(x.data(), x.data(), y.data(), static_cast<int64_t>(size / step + 1));
  x.resize(size);
  return x;
}

// Zeros, infinities and NaN must be met exactly.
template <typename T>
long double ulps_off(T result, long double exact) {
  using Limits = std::numeric_limits<T>;
  const auto rounded = static_cast<T>(exact);
  if (std::isnan(exact)) return std::isnan(result) ? 0 : HUGE_VAL;
  if (std::signbit(result) != std::signbit(exact) || std::isnan(result)) return HUGE_VAL;
  if (std::isinf(rounded) || std::abs(exact) * 4 < Limits::denorm_min())
    return result == rounded ? 0 : HUGE_VAL;
  const int exponent = std::max(std::ilogb(exact) + 1, Limits::min_exponent);
  return std::abs(result - exact) / std::ldexp(1.0L, exponent - Limits::digits);
}

template <typename T>
struct Arguments {
  std::vector<T> x, y;

  explicit Arguments(std::span<const T> edges) {
    for (const T a : edges) {
      for (const T b : edges) {
        for (int signs = 0; signs < 4; ++signs) add(signs & 1 ? -a : a, signs & 2 ? -b : b);
      }
    }
  }

  void add(T first, T second) {
    x.push_back(first);
    y.push_back(second);
  }
};

Arguments<float> make_arguments(int random_count) {
  const float edges[] = {0,          FLT_TRUE_MIN, 1e-40f,  FLT_MIN,    1e-20f,  0.5f,
                         0.625f,     0.99999994f,  1,       1.0000001f, 2,       3,
                         1.5707964f, 3.1415927f,   4,       10,         87.4f,   88.72283f,
                         88.72284f,  103.9f,       105,     252.89821f, 0x1p20f, 8388609,
                         0x1p24f,    1e30f,        FLT_MAX, INFINITY,   NAN};
  Arguments<float> arguments(edges);
  std::mt19937 random(0);
  const auto any = [&] { return std::bit_cast<float>(static_cast<uint32_t>(random())); };
  const auto within = [&](float limit) {
    return std::uniform_real_distribution<float>(-limit, limit)(random);
  };
  for (int i = 0; i < random_count; ++i) {
    arguments.add(any(), within(2));
    arguments.add(within(2), within(100));
    arguments.add(within(5), std::round(within(30)));
    arguments.add(within(110), any());
    arguments.add(1 + within(1e-4f), within(1e6f));
    arguments.add(static_cast<float>(std::round(within(7e5f)) * M_PI_2), 1);
  }
  return arguments;
}

Arguments<double> make_double_arguments(int random_count) {
  const double edges[] = {0,
                          DBL_TRUE_MIN,
                          1e-310,
                          DBL_MIN,
                          1e-200,
                          0x1p-54,
                          0x1p-53,
                          1e-9,
                          0.25,
                          0.5,
                          0.72,
                          1 - 0x1p-53,
                          1,
                          1 + 0x1p-52,
                          M_SQRT2,
                          M_PI_2,
                          2,
                          3,
                          M_PI,
                          6,
                          20,
                          37.5,
                          708.5,
                          709.782712893384,
                          709.7827128933841,
                          745.13,
                          745.14,
                          747,
                          1074,
                          0x1p30,
                          0x1p52 + 1,
                          0x1p53,
                          1e200,
                          DBL_MAX,
                          INFINITY,
                          NAN};
  Arguments<double> arguments(edges);
  std::mt19937_64 random(0);
  const auto any = [&] { return std::bit_cast<double>(random() & ~(uint64_t{1} << 51)); };
  const auto within = [&](double limit) {
    const auto whole = static_cast<long double>(static_cast<int64_t>(random()));
    return static_cast<double>(whole * 0x1p-63L * limit);
  };
  for (int i = 0; i < random_count; ++i) {
    arguments.add(any(), within(2));
    arguments.add(within(2), within(2));
    arguments.add(within(2), within(2000));
    arguments.add(within(7), std::round(within(30)));
    arguments.add(within(750), any());
    arguments.add(within(std::exp2(within(60))), within(3));
    arguments.add(1 + within(1e-9), within(1e12));
    arguments.add(static_cast<double>(std::round(within(7e8)) * M_PI_2l), 1);
    const double divisor = within(3);
    arguments.add(std::round(within(1e6)) * divisor, divisor);
  }
  return arguments;
}

class VectorMath : public testing::TestWithParam<Function> {};

TEST_P(VectorMath, IsAccurateInFloat) {
  const Function& function = GetParam();
  const auto [x, y] = make_arguments(20000);
  const std::vector<float> results = evaluate(function.prim, vector_lanes(), x, y);
  for (size_t i = 0; i < x.size(); ++i) {
    ASSERT_LE(ulps_off(results[i], function.library(x[i], y[i])), function.ulps)
        << std::hexfloat << x[i] << ", " << y[i] << " gives " << results[i];
  }
}

TEST_P(VectorMath, GivesTheSameBitsInAnyNumberOfLanes) {
  const Prim prim = GetParam().prim;
  const auto [x, y] = make_arguments(200);
  const std::vector<float> scalars = evaluate(prim, 0, x, y);
  for (const int lanes : {1, 2, 3, 4, 8, 13, 16}) {
    const std::vector<float> results = evaluate(prim, lanes, x, y);
    for (size_t i = 0; i < x.size(); ++i) {
      ASSERT_EQ(ulps_off(results[i], scalars[i]), 0) << lanes << " lanes, " << x[i] << ", " << y[i];
    }
  }
}

TEST_P(VectorMath, IsAccurateInDouble) {
  const Function& function = GetParam();
  const auto [x, y] = make_double_arguments(20000);
  const std::vector<double> results = evaluate(function.prim, vector_lanes(), x, y);
  for (size_t i = 0; i < x.size(); ++i) {
    // Without fused arithmetic, the results are the C library's.
    const bool is_library = instruction_set() == InstructionSet::Sse;
    const long double wanted =
        is_library ? function.library(x[i], y[i]) : function.exact(x[i], y[i]);
    ASSERT_LE(ulps_off(results[i], wanted), is_library ? 0 : std::min(function.ulps, 1.0))
        << std::hexfloat << x[i] << ", " << y[i] << " gives " << results[i];
  }
}

TEST_P(VectorMath, GivesTheSameDoublesInAnyNumberOfLanes) {
  const Prim prim = GetParam().prim;
  const auto [x, y] = make_double_arguments(200);
  const std::vector<double> scalars = evaluate(prim, 0, x, y);
  for (const int lanes : {1, 3, 8, 16}) {
    const std::vector<double> results = evaluate(prim, lanes, x, y);
    for (size_t i = 0; i < x.size(); ++i) {
      ASSERT_EQ(ulps_off(results[i], scalars[i]), 0) << lanes << " lanes, " << x[i] << ", " << y[i];
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, VectorMath, testing::ValuesIn(kFunctions),
                         [](const auto& test) { return test.param.name; });

TEST(MathIdentities, HoldExactly) {
  const auto at = [](Prim prim, float x, float y = 0) {
    return evaluate<float>(prim, vector_lanes(), {x}, {y})[0];
  };
  EXPECT_EQ(at(Prim::Exp, 0), 1);
  EXPECT_EQ(at(Prim::Expm1, -INFINITY), -1);
  EXPECT_EQ(at(Prim::Cos, 0), 1);
  EXPECT_EQ(at(Prim::Tanh, -9.5f), -1);
  EXPECT_EQ(at(Prim::Tanh, INFINITY), 1);
  EXPECT_EQ(at(Prim::Erf, -INFINITY), -1);
  EXPECT_EQ(at(Prim::Pow, -3, 15), -14348907);
  EXPECT_EQ(at(Prim::Pow, 10, 10), 1e10f);
  EXPECT_EQ(at(Prim::Pow, 2, -149), FLT_TRUE_MIN);
  EXPECT_EQ(at(Prim::Pow, 0.3f, 1), 0.3f);
}

TEST(MathIdentities, HoldExactlyInDouble) {
  const auto at = [](Prim prim, double x, double y = 0) {
    return evaluate<double>(prim, vector_lanes(), {x}, {y})[0];
  };
  EXPECT_EQ(at(Prim::Exp, 0), 1);
  EXPECT_EQ(at(Prim::Expm1, -INFINITY), -1);
  EXPECT_EQ(at(Prim::Log, M_E), 1);
  EXPECT_EQ(at(Prim::Cos, 0), 1);
  EXPECT_EQ(at(Prim::Cos, M_PI), -1);
  EXPECT_EQ(at(Prim::Tanh, INFINITY), 1);
  EXPECT_EQ(at(Prim::Erf, -INFINITY), -1);
  EXPECT_EQ(at(Prim::Atan2, 0, -1), M_PI);
  EXPECT_EQ(at(Prim::Atan2, 3, 3), M_PI_4);
  EXPECT_EQ(at(Prim::Pow, 2, -1074), DBL_TRUE_MIN);
  EXPECT_EQ(at(Prim::Pow, 0.3, 1), 0.3);
  for (int base = 2; base < 200; ++base) {
    int exponent = 0;
    for (int64_t power = 1; power < int64_t{1} << 53; power *= base)
      EXPECT_EQ(at(Prim::Pow, base, exponent++), power);
  }
}

TEST(MathIdentities, ExpOfMaskedScoresDoesNotUnderflow) {
  const std::vector<float> scores = {-104, -200, -1e4f, -1e9f, -1e20f, -FLT_MAX, -INFINITY};
  for (const int lanes : {4, 16}) {
    evaluate(Prim::Exp, lanes, scores, {});
    std::feclearexcept(FE_UNDERFLOW);
    const std::vector<float> results = evaluate(Prim::Exp, lanes, scores, {});
    EXPECT_FALSE(std::fetestexcept(FE_UNDERFLOW));
    EXPECT_EQ(results, std::vector<float>(scores.size()));
  }
}

}  // namespace
}  // namespace bellows::cpu
