// A block of windows is copied into the rows of a matrix that stays in cache, and multiplied.

#include <algorithm>

#include "bellows/backends/cpu/native/convolution.h"
#include "bellows/backends/cpu/native/matrix.h"
#include "bellows/backends/cpu/native/partials.h"
#include "bellows/backends/cpu/native/scratch.h"
#include "bellows/support/piece_queue.h"
#include "bellows/support/threads.h"

namespace bellows::cpu::dense {
namespace {

/// A multiple of every tile's height.
constexpr int64_t kRowUnit = 24;
constexpr int64_t kPatchFloats = 8 << 10;
/// Weights beyond this leave the second cache, and must meet more rows each time they come back.
constexpr int64_t kResidentFloats = 64 << 10;
constexpr int64_t kRowsForLargeWeights = 192;
/// How many positions a weight's gradient sums in registers.
constexpr int64_t kSummedRows = 96;
/// Tasks beyond one for each thread let a faster thread do more.
constexpr int kTasksPerThread = 4;

/// Some of the channels of each pixel.
struct Image {
  const float* data;
  int64_t pixel_stride;
  int64_t channels;
};

/// Writes a row of [taps, channels] for each position.
void copy_windows(const Windows& windows, const Image& image, Span positions, float* patches,
                  int64_t row_stride) {
  const auto copy = kernels().copy;
  const Axis& last = windows.axes.back();
  const bool are_adjacent = last.dilation == 1 && image.channels == image.pixel_stride;
  windows.for_each_run(positions, [&](const Run& run) {
    float* rows = patches + (run.first - positions.begin) * row_stride;
    int64_t done = 0;
    const auto skip_to = [&](int64_t tap) {
      if (tap == done) return;
      constexpr static float kNothing = 0;
      copy({&kNothing, run.count, (tap - done) * image.channels, 0, 0},
           rows + done * image.channels, row_stride);
    };
    Run starts = run;
    Span& along = starts.taps.back();
    const int64_t joined = are_adjacent ? along.end - along.begin : 1;
    if (joined > 1) along.end = along.begin + 1;
    windows.for_each_tap(starts, [&](int64_t tap, int64_t pixel) {
      skip_to(tap);
      copy(row_major(image.data + pixel * image.pixel_stride, run.count, joined * image.channels,
                     last.stride * image.pixel_stride),
           rows + tap * image.channels, row_stride);
      done = tap + joined;
    });
    skip_to(windows.taps());
  });
}

int threads_for_product(int64_t rows, int64_t depth, int64_t columns) {
  return threads_for_multiplications(static_cast<double>(rows) *
                                     static_cast<double>((depth + 8) * (columns + 8)));
}

/// The `weights` stack up to [taps * channels, filters].
void run_phase(const Phase& phase, const Image& image, ArrayRef<Matrix> weights, int64_t filters,
               float* result) {
  const int64_t positions = phase.windows.positions();
  const int64_t depth = phase.windows.taps() * image.channels;
  const Scratch<float> packed(packed_size(depth, filters));
  pack_stacked(weights, packed.data());

  const int threads = threads_for_product(positions, depth, filters);
  const int64_t wanted = depth * filters > kResidentFloats ? kRowsForLargeWeights
                                                           : kPatchFloats / (depth + filters) + 1;
  const int64_t share = divide_up(positions, threads);
  const int64_t height = block_size(share, round_up(wanted, kRowUnit), kRowUnit / 4);
  const int64_t blocks = divide_up(share, height);
  const int64_t blocks_per_task = divide_up(blocks, 4 * kTasksPerThread);
  const auto tasks = static_cast<int>(divide_up(blocks, blocks_per_task));
  const bool is_dense = phase.strides == whole_phase(phase.windows).strides;
  run_pieces(threads, tasks, [&](int task) {
    const Scratch<float> patches(height * depth);
    const Scratch<float> products(is_dense ? 0 : height * filters);
    const int64_t begin = task / tasks * share + task % tasks * blocks_per_task * height;
    const int64_t end =
        std::min({begin + blocks_per_task * height, (task / tasks + 1) * share, positions});
    for (int64_t first = begin; first < end; first += height) {
      const Span block{first, std::min(first + height, end)};
      copy_windows(phase.windows, image, block, patches.data(), depth);
      multiply_packed(row_major(patches.data(), block.end - first, depth, depth), packed.data(),
                      filters,
                      is_dense ? result + (phase.first_pixel + first) * filters : products.data());
      if (is_dense) continue;
      phase.windows.for_each_run(block, [&](const Run& run) {
        kernels().copy(
            row_major(products.data() + (run.first - first) * filters, run.count, filters, filters),
            result + phase.pixel_of(run) * filters, phase.strides.back() * filters);
      });
    }
  });
}

/// Sums [taps * channels, filters] over some positions.
void sum_products(const Windows& windows, const Image& image, const Matrix& gradient,
                  Span positions, float* sums) {
  const int64_t depth = windows.taps() * image.channels;
  const int64_t stride = spread_stride(depth);
  const int64_t height = block_size(positions.end - positions.begin, kSummedRows, 1);
  const Scratch<float> patches(height * stride);
  for (int64_t first = positions.begin; first < positions.end; first += height) {
    const int64_t rows = std::min(height, positions.end - first);
    copy_windows(windows, image, {first, first + rows}, patches.data(), stride);
    multiply_spread(transposed(row_major(patches.data(), rows, depth, stride)),
                    rows_of(gradient, first, rows),
                    {sums, gradient.columns, first > positions.begin});
  }
}

}  // namespace

void convolve(const Convolution& problem, const float* input, const float* weight, float* result) {
  const auto& [windows, channels, filters] = problem;
  const int64_t depth = windows.taps() * channels;
  run_phase(whole_phase(windows), {input, channels, channels},
            transposed(row_major(weight, filters, depth, depth)), filters, result);
}

void input_gradient(const Convolution& problem, const float* gradient, const float* weight,
                    float* result) {
  const int64_t channels = problem.channels;
  const int64_t filters = problem.filters;
  for_each_transposed_phase(problem.windows, [&](const Phase& phase) {
    SmallVector<Matrix, 16> weights;
    for (const int64_t tap : phase.taps) {
      weights.push_back(
          row_major(weight + tap * channels, filters, channels, problem.windows.taps() * channels));
    }
    run_phase(phase, {gradient, filters, filters}, weights, channels, result);
  });
}

// Each task has some channels and some positions, and sums of its own.
void weight_gradient(const Convolution& problem, const float* gradient, const float* input,
                     float* result) {
  constexpr int64_t kChannelUnit = 16;
  constexpr int64_t kLeastRowsPerPart = 512;
  const Windows& windows = problem.windows;
  const int64_t channels = problem.channels;
  const int64_t filters = problem.filters;
  const int64_t taps = windows.taps();
  const int64_t positions = windows.positions();
  const int threads = threads_for_product(positions, taps * channels, filters);
  const int64_t width = block_size(
      channels, round_up(kResidentFloats / 2 / (taps * filters) + 1, kChannelUnit), kChannelUnit);
  const int64_t slices = divide_up(channels, width);
  const int64_t wanted_parts = std::max(
      divide_up(threads, slices),
      std::min(divide_up(kTasksPerThread * threads, slices), positions / kLeastRowsPerPart));
  const int64_t height = divide_up(positions, wanted_parts);
  const int64_t parts = divide_up(positions, height);
  const int64_t size = round_up(taps * width * filters, 32);
  const auto slice_width = [&](int64_t slice) { return std::min(width, channels - slice * width); };
  const auto write_slice = [&](int64_t slice, const float* sums) {
    const int64_t own = slice_width(slice);
    for (int64_t tap = 0; tap < taps; ++tap) {
      kernels().copy(transposed(row_major(sums + tap * own * filters, own, filters, filters)),
                     result + tap * channels + slice * width, taps * channels);
    }
  };

  const Scratch<float> partials(parts > 1 ? slices * parts * size : 0);
  run_pieces(threads, static_cast<int>(divide_up(slices * parts, threads)), [&](int task) {
    if (task >= slices * parts) return;
    const int64_t slice = task / parts;
    const int64_t first = task % parts * height;
    const Scratch<float> only(parts > 1 ? 0 : size);
    sum_products(windows, {input + slice * width, channels, slice_width(slice)},
                 row_major(gradient, positions, filters, filters),
                 {first, std::min(first + height, positions)},
                 parts > 1 ? partials.data() + task * size : only.data());
    if (parts == 1) write_slice(slice, only.data());
  });
  if (parts == 1) return;
  run_tasks(static_cast<int>(slices), [&](int slice) {
    float* total = partials.data() + slice * parts * size;
    for (int64_t part = 1; part < parts; ++part) {
      combine_into(total, total + part * size, taps * slice_width(slice) * filters, DType::F32,
                   Combiner::Sum);
    }
    write_slice(slice, total);
  });
}

}  // namespace bellows::cpu::dense
