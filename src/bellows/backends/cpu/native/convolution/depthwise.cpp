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
        // Without reuse in registers, each multiplication costs several of a matrix product's.
        threads_(
            threads_for_multiplications(4 * static_cast<double>(positions_) *
                                        static_cast<double>(channels * (windows.taps() + 2)))) {}

  int count() const { return threads_ * kEach; }

  void run(FunctionRef<void(int, Span)> task) const {
    run_pieces(threads_, kEach, [&](int part) {
      task(part, {positions_ * part / count(), positions_ * (part + 1) / count()});
    });
  }

 private:
  static constexpr int kEach = 4;
  int64_t positions_;
  int threads_;
};

/// `weights` is [taps, channels].
void run_phase(const Phase& phase, int64_t channels, const float* image, const float* weights,
               float* result) {
  const Windows& windows = phase.windows;
  Parts(windows, channels).run([&](int /*part*/, Span positions) {
    SmallVector<Tap, 32> taps;
    windows.for_each_run(positions, [&](const Run& run) {
      taps.clear();
      windows.for_each_tap(run, [&](int64_t tap, int64_t pixel) {
        taps.push_back({image + pixel * channels, weights + phase.taps[tap] * channels});
      });
      kernels().sum_taps(taps.data(), count_of(taps),
                         {run.count, channels, windows.axes.back().stride * channels},
                         result + phase.pixel_of(run) * channels, phase.strides.back() * channels);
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
  // So many floats of each operand stay in the first cache from tap to tap.
  constexpr int64_t kBlockFloats = 2 << 10;
  const Windows& windows = problem.windows;
  const int64_t channels = problem.channels;
  const int64_t pixel_step = windows.axes.back().stride * channels;
  const int64_t height = std::max<int64_t>(kBlockFloats / channels, 16);
  const int64_t size = round_up(windows.taps() * channels, 32);
  const Parts parts(windows, channels);
  const Scratch<float> partials(parts.count() * size);
  parts.run([&](int part, Span positions) {
    float* sums = partials.data() + part * size;
    std::fill_n(sums, size, 0.0F);
    windows.for_each_run(positions, [&](const Run& run) {
      for (int64_t done = 0; done < run.count; done += height) {
        windows.for_each_tap(run, [&](int64_t tap, int64_t pixel) {
          kernels().add_products({input + pixel * channels + done * pixel_step,
                                  gradient + (run.first + done) * channels},
                                 {std::min(height, run.count - done), channels, pixel_step},
                                 sums + tap * channels);
        });
      }
    });
  });
  for (int part = 1; part < parts.count(); ++part) {
    combine_into(partials.data(), partials.data() + part * size, size, DType::F32, Combiner::Sum);
  }
  kernels().copy(transposed(row_major(partials.data(), windows.taps(), channels, channels)), result,
                 windows.taps());
}

}  // namespace bellows::cpu::depthwise
