// Each lane keeps to one channel, so the windows are read where they lie.

#include <algorithm>

#include "bellows/backends/cpu/native/convolution/convolution.h"
#include "bellows/backends/cpu/native/matrix.h"
#include "bellows/backends/cpu/native/partials.h"
#include "bellows/backends/cpu/native/scratch.h"
#include "bellows/support/piece_queue.h"

namespace bellows::cpu::depthwise {
namespace {

/// Positions in equal parts, several for each thread.
class Parts {
 public:
  Parts(const Windows& windows, int64_t channels)
      : positions_(windows.positions()),
        row_length_(windows.axes.back().positions),
        // Without reuse in registers, each multiplication costs several of a matrix product's.
        threads_(
            threads_for_multiplications(4 * static_cast<double>(positions_) *
                                        static_cast<double>(channels * (windows.taps() + 2)))) {}

  int count() const { return threads_ * kEach; }

  void run(FunctionRef<void(int, Span)> task) const {
    const int64_t unit = positions_ / row_length_ >= count() ? row_length_ : 1;
    const auto start = [&](int part) { return positions_ / unit * part / count() * unit; };
    run_pieces(threads_, kEach, [&](int part) { task(part, {start(part), start(part + 1)}); });
  }

 private:
  static constexpr int kEach = 4;
  int64_t positions_;
  int64_t row_length_;
  int threads_;
};

/// Visits some positions row by row. Of each run, only the place and the first position hold.
void for_each_line(const Windows& windows, const float* image, int64_t channels, Span positions,
                   FunctionRef<void(const Run&, const TapLine&)> visit) {
  const Axis& last = windows.axes.back();
  const bool slides = last.dilation == 1 && last.stride <= 2 && last.taps <= kMostTapsInRow;
  const int64_t together = slides ? std::max<int64_t>(last.taps, 1) : 1;
  // With one tap that is always inside along the last axis, a run is a whole row.
  Windows by_rows = windows;
  by_rows.axes.back() = {.pixels = last.positions, .positions = last.positions};
  SmallVector<TapRow, 32> rows;
  by_rows.for_each_run(positions, [&](const Run& run) {
    rows.clear();
    by_rows.for_each_tap(run, [&](int64_t row_of_taps, int64_t pixel) {
      for (int64_t tap = 0; tap < last.taps; tap += together) {
        rows.push_back({image + pixel / last.positions * last.pixels * channels,
                        last.origin + run.place.back() * last.stride + tap * last.dilation,
                        row_of_taps * last.taps + tap});
      }
    });
    visit(run, {rows.data(), count_of(rows), static_cast<int>(together), last.stride, last.pixels,
                run.count, channels});
  });
}

/// `weights` is [all taps, channels].
void run_phase(const Phase& phase, int64_t channels, const float* image, const float* weights,
               float* result) {
  const Scratch<float> factors(count_of(phase.taps) * channels);
  for (int i = 0; i < count_of(phase.taps); ++i)
    std::copy_n(weights + phase.taps[i] * channels, channels, factors.data() + i * channels);
  Parts(phase.windows, channels).run([&](int /*part*/, Span positions) {
    for_each_line(
        phase.windows, image, channels, positions, [&](const Run& run, const TapLine& line) {
          kernels().sum_taps(line, factors.data(), result + phase.pixel_of(run) * channels,
                             phase.strides.back() * channels);
        });
  });
}

void put_taps_first(const Convolution& problem, const ConvolutionWeight& weight, float* result) {
  kernels().copy({weight.data, weight.dtype, problem.windows.taps(), problem.channels,
                  weight.tap_stride, weight.filter_stride},
                 result, problem.channels);
}

}  // namespace

void convolve(const Convolution& problem, const float* input, const ConvolutionWeight& weight,
              float* result) {
  const Scratch<float> weights(problem.windows.taps() * problem.channels);
  put_taps_first(problem, weight, weights.data());
  run_phase(whole_phase(problem.windows), problem.channels, input, weights.data(), result);
}

void input_gradient(const Convolution& problem, const float* gradient,
                    const ConvolutionWeight& weight, float* result) {
  const Scratch<float> weights(problem.windows.taps() * problem.channels);
  put_taps_first(problem, weight, weights.data());
  for_each_transposed_phase(problem.windows, [&](const Phase& phase) {
    run_phase(phase, problem.channels, gradient, weights.data(), result);
  });
}

void weight_gradient(const Convolution& problem, const float* gradient, const float* input,
                     float* result) {
  const Windows& windows = problem.windows;
  const int64_t channels = problem.channels;
  const int64_t size = round_up(windows.taps() * channels, 32);
  const Parts parts(windows, channels);
  const Scratch<float> partials(parts.count() * size);
  parts.run([&](int part, Span positions) {
    float* sums = partials.data() + part * size;
    std::fill_n(sums, size, 0.0F);
    for_each_line(windows, input, channels, positions, [&](const Run& run, const TapLine& line) {
      kernels().add_products(line, gradient + run.first * channels, sums);
    });
  });
  for (int part = 1; part < parts.count(); ++part) {
    combine_into(partials.data(), partials.data() + part * size, size, DType::F32, Combiner::Sum);
  }
  kernels().copy(transposed(row_major(partials.data(), windows.taps(), channels, channels)), result,
                 windows.taps());
}

}  // namespace bellows::cpu::depthwise
