#include "bellows/backends/cpu/codegen/vector_math.h"

#include <gtest/gtest.h>

#include <bit>
#include <cfenv>
#include <cfloat>
#include <cmath>
#include <random>

#include "../jit/mapping_kernel.h"
#include "bellows/backends/cpu/target/host.h"
#include "bellows/support/error.h"

namespace bellows::cpu {
namespace {

struct Function {
  const char* name;
  Prim prim;
  double (*exact)(double, double);
  double ulps;
};

const Function kFunctions[] = {
    {"exp", Prim::Exp, [](double x, double) { return std::exp(x); }, 1.5},
    {"expm1", Prim::Expm1, [](double x, double) { return std::expm1(x); }, 2},
    {"log", Prim::Log, [](double x, double) { return std::log(x); }, 1.5},
    {"log1p", Prim::Log1p, [](double x, double) { return std::log1p(x); }, 1.5},
    {"sin", Prim::Sin, [](double x, double) { return std::sin(x); }, 2},
    {"cos", Prim::Cos, [](double x, double) { return std::cos(x); }, 2},
    {"tan", Prim::Tan, [](double x, double) { return std::tan(x); }, 2},
    {"tanh", Prim::Tanh, [](double x, double) { return std::tanh(x); }, 2},
    {"erf", Prim::Erf, [](double x, double) { return std::erf(x); }, 2},
    {"pow", Prim::Pow, [](double x, double y) { return std::pow(x, y); }, 1},
    {"atan2", Prim::Atan2, [](double x, double y) { return std::atan2(x, y); }, 2},
    {"fmod", Prim::Fmod, [](double x, double y) { return std::fmod(x, y); }, 0},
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
double ulps_off(float result, double exact) {
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(exact)) return std::isnan(result) ? 0 : HUGE_VAL;
  if (std::signbit(result) != std::signbit(exact) || std::isnan(result)) return HUGE_VAL;
  if (std::isinf(rounded) || std::abs(exact) < 0x1p-151) return result == rounded ? 0 : HUGE_VAL;
  return std::abs(result - exact) / std::ldexp(1, std::max(std::ilogb(exact), -126) - 23);
}

struct Arguments {
  std::vector<float> x, y;

  void add(float first, float second) {
    x.push_back(first);
    y.push_back(second);
  }
};

Arguments make_arguments(int random_count) {
  const float edges[] = {0,          FLT_TRUE_MIN, 1e-40f,  FLT_MIN,    1e-20f,  0.5f,
                         0.625f,     0.99999994f,  1,       1.0000001f, 2,       3,
                         1.5707964f, 3.1415927f,   4,       10,         87.4f,   88.72283f,
                         88.72284f,  103.9f,       105,     252.89821f, 0x1p20f, 8388609,
                         0x1p24f,    1e30f,        FLT_MAX, INFINITY,   NAN};
  Arguments arguments;
  for (const float x : edges) {
    for (const float y : edges) {
      for (int signs = 0; signs < 4; ++signs) arguments.add(signs & 1 ? -x : x, signs & 2 ? -y : y);
    }
  }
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

class VectorMath : public testing::TestWithParam<Function> {};

TEST_P(VectorMath, IsAccurateInFloat) {
  const Function& function = GetParam();
  const auto [x, y] = make_arguments(20000);
  const std::vector<float> results = evaluate(function.prim, vector_lanes(), x, y);
  for (size_t i = 0; i < x.size(); ++i) {
    ASSERT_LE(ulps_off(results[i], function.exact(x[i], y[i])), function.ulps)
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

TEST_P(VectorMath, IsTheCLibraryInDouble) {
  const std::vector<double> x = {0.1, 0.5, 2, 30, 1e-300};
  const std::vector<double> y = {3, -0.3, 0.7, 4, 1};
  for (const int lanes : {0, 3, 8}) {
    const std::vector<double> results = evaluate(GetParam().prim, lanes, x, y);
    for (size_t i = 0; i < x.size(); ++i) EXPECT_EQ(results[i], GetParam().exact(x[i], y[i]));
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
