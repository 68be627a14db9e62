#include "bellows/backends/cpu/native/convolution/convolution.h"

#include "bellows/backends/cpu/native/convolution/winograd.h"
#include "bellows/backends/cpu/native/kernels.h"
#include "support.h"

namespace bellows::cpu::native_test {
namespace {

struct Integers : Fenced<float> {
  Integers(int64_t count, std::mt19937& random) : Fenced(count, 0) {
    fill_with_integers(*this, random);
  }
};

Axis random_axis(std::mt19937& random, int longest) {
  const auto below = [&](int limit) { return static_cast<int64_t>(random() % limit); };
  Axis axis{.taps = 1 + below(3), .stride = 1 + below(3), .dilation = 1 + below(2)};
  axis.origin = -below(4);
  const int64_t reach = (axis.taps - 1) * axis.dilation + 1;
  axis.pixels = std::max<int64_t>(reach + 2 * axis.origin, 1) + below(longest);
  axis.positions = (axis.pixels - 2 * axis.origin - reach) / axis.stride + 1;
  return axis;
}

/// The pixel under a tap, or -1.
int64_t pixel_at(const Windows& windows, int64_t position, int64_t tap) {
  int64_t pixel = 0;
  int64_t step = 1;
  for (int i = kAxes - 1; i >= 0; --i) {
    const Axis& axis = windows.axes[i];
    const int64_t place =
        axis.origin + position % axis.positions * axis.stride + tap % axis.taps * axis.dilation;
    if (place < 0 || place >= axis.pixels) return -1;
    pixel += place * step;
    step *= axis.pixels;
    position /= axis.positions;
    tap /= axis.taps;
  }
  return pixel + position * step;
}

struct Variant {
  DType weight_dtype = DType::F32;
  /// Takes the place of one element of the input, and of one of the result's gradient.
  float special = 0;
};

void check(const Convolution& problem, bool is_dense, std::mt19937& random, Variant variant = {}) {
  const auto& [windows, channels, filters] = problem;
  const int64_t depth = is_dense ? channels : 1;
  int64_t input_size = windows.batch * channels;
  for (const Axis& axis : windows.axes) input_size *= axis.pixels;
  const int64_t weight_size = filters * windows.taps() * depth;
  const int64_t result_size = windows.positions() * filters;
  const Integers input(input_size, random);
  const Integers weight(weight_size, random);
  const Integers gradient(result_size, random);
  if (variant.special != 0) {
    // Far from the padding, whose product with an infinity is left open.
    const auto middle = [&](int64_t Axis::* extent) {
      return windows.axes[1].*extent / 2 * windows.axes[2].*extent + windows.axes[2].*extent / 2;
    };
    input[middle(&Axis::pixels) * channels + 1] = variant.special;
    gradient[middle(&Axis::positions) * filters + 2] = variant.special;
  }

  std::vector<float> expected[] = {std::vector<float>(result_size), std::vector<float>(input_size),
                                   std::vector<float>(weight_size)};
  for (int64_t y = 0; y < result_size; ++y) {
    for (int64_t tap = 0; tap < windows.taps(); ++tap) {
      const int64_t pixel = pixel_at(windows, y / filters, tap);
      for (int64_t c = 0; c < depth && pixel >= 0; ++c) {
        const int64_t x = pixel * channels + (is_dense ? c : y % filters);
        const int64_t w = (y % filters * windows.taps() + tap) * depth + c;
        expected[0][y] += input[x] * weight[w];
        expected[1][x] += gradient[y] * weight[w];
        expected[2][w] += gradient[y] * input[x];
      }
    }
  }
  const Narrowed narrowed(weight, variant.weight_dtype);
  const ConvolutionWeight stored{narrowed.data(), variant.weight_dtype, windows.taps() * depth,
                                 depth, 1};
  const auto matches = [&](auto function, const Integers& a, const auto& b, int which) {
    const Fenced<float> actual(std::ssize(expected[which]), NAN);
    function(problem, a.data(), b, actual.data());
    return std::ranges::equal(actual, expected[which],
                              [](float x, float y) { return is_close(x, y, 0); });
  };
  EXPECT_TRUE(matches(is_dense ? dense::convolve : depthwise::convolve, input, stored, 0));
  EXPECT_TRUE(
      matches(is_dense ? dense::input_gradient : depthwise::input_gradient, gradient, stored, 1));
  EXPECT_TRUE(matches(is_dense ? dense::weight_gradient : depthwise::weight_gradient, gradient,
                      input.data(), 2));
}

Windows three_by_three(int64_t batch, int64_t height, int64_t width, int64_t padding) {
  const auto axis = [&](int64_t pixels) {
    return Axis{pixels, pixels + 2 * padding - 2, 3, 1, 1, -padding};
  };
  return {batch, {Axis{}, axis(height), axis(width)}};
}

class Convolutions : public KernelTest {};

TEST_P(Convolutions, TakesAnyGeometry) {
  std::mt19937 random(1);
  const Threads threads(3);
  constexpr int64_t kWidths[] = {1, 3, 8, 19};
  for (int turn = 0; turn < 30; ++turn) {
    SCOPED_TRACE(turn);
    Windows windows{1 + turn % 2};
    for (int i = turn % kAxes; i < kAxes; ++i) windows.axes[i] = random_axis(random, 1 + i * i * 3);
    check({windows, kWidths[random() % 4], kWidths[random() % 4]}, true, random);
    const int64_t channels = turn % 5 == 0 ? 83 : kWidths[random() % 4];
    check({windows, channels, channels}, false, random);
  }
}

TEST_P(Convolutions, SlidesWindowsOfEachWidthWithAnyPaddingAtEitherEnd) {
  std::mt19937 random(1);
  const Threads threads(2);
  for (int64_t taps = 1; taps <= kMostTapsInRow + 1; ++taps) {
    for (const int64_t stride : {1, 2, 3}) {
      SCOPED_TRACE(testing::Message() << taps << " taps, stride " << stride);
      const auto axis = [&](int64_t positions) {
        const auto pixels = static_cast<int64_t>(positions * stride + random() % taps);
        return Axis{pixels, positions, taps,
                    stride, 1,         -static_cast<int64_t>(random() % (taps + 1))};
      };
      const Windows windows{1, {Axis{}, axis(2), axis(26)}};
      check({windows, 19, 19}, false, random);
      check({windows, 3, 5}, true, random);
    }
  }
}

TEST_P(Convolutions, SharesOutLongSignalsAndWideWeights) {
  std::mt19937 random(1);
  const Threads threads(3);
  const auto signal = [](int64_t length) {
    return Windows{1, {Axis{}, Axis{}, Axis{length, length, 3, 1, 1, -1}}};
  };
  check({signal(1500), 5, 17}, true, random);
  check({signal(7), 150, 150}, true, random);
  check({signal(3000), 19, 19}, false, random);
}

TEST_P(Convolutions, ReadsNarrowWeights) {
  std::mt19937 random(1);
  for (const DType dtype : kNarrowDTypes) {
    SCOPED_TRACE(name_of(dtype));
    for (const int64_t width : {1, 19}) {
      const Windows windows{2, {Axis{}, random_axis(random, 5), random_axis(random, 9)}};
      check({windows, width, 21}, true, random, {dtype});
    }
    check({three_by_three(1, 6, 6, 1), 32, 33}, true, random, {dtype});
  }
}

TEST_P(Convolutions, WinogradTakesOddSizesAndAnyPadding) {
  std::mt19937 random(1);
  const Threads threads(3);
  for (const Convolution& problem : {Convolution{three_by_three(1, 7, 9, 1), 32, 32},
                                     {three_by_three(2, 9, 8, 0), 33, 47},
                                     {three_by_three(1, 5, 4, 2), 50, 35},
                                     {three_by_three(1, 4, 5, 3), 32, 32},
                                     {three_by_three(9, 2, 3, 1), 32, 32},
                                     {three_by_three(1, 33, 31, 1), 32, 32},
                                     {three_by_three(1, 5, 6, 1), 137, 150}}) {
    SCOPED_TRACE(testing::Message() << problem.windows.positions() << " positions");
    ASSERT_TRUE(winograd::suits(problem.windows, problem.channels, problem.filters));
    check(problem, true, random);
  }
}

TEST_P(Convolutions, WinogradKeepsNanAndInfinityToTheirWindows) {
  std::mt19937 random(1);
  const Convolution problem{three_by_three(1, 7, 9, 1), 33, 35};
  ASSERT_TRUE(winograd::suits(problem.windows, problem.channels, problem.filters));
  for (const float special : {INFINITY, -INFINITY, NAN})
    check(problem, true, random, {.special = special});
}

INSTANTIATE_TEST_SUITE_P(Native, Convolutions, testing::ValuesIn(usable_instruction_sets()));

}  // namespace
}  // namespace bellows::cpu::native_test
