// A block of windows is copied into the rows of a matrix that stays in cache, and multiplied.

#include <algorithm>
#include <vector>

#include "bellows/backends/cpu/native/convolution/convolution.h"
#include "bellows/backends/cpu/native/convolution/winograd.h"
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
/// Longer patches are padded, or their rows could crowd into a few sets of the cache.
constexpr int64_t kNarrowPatch = 256;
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
      copy(Matrix{&kNothing, run.count, (tap - done) * image.channels, 0, 0},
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

int64_t depth_of(const Phase& phase, const TapMatrices& weight) {
  return phase.windows.taps() * weight.depth();
}

int64_t floats_for(const Phase& phase, const TapMatrices& weight) {
  return round_up(packed_size(depth_of(phase, weight), weight.columns()), 16);
}

/// For each phase in turn, the matrices of its taps, each below the one before, and packed.
std::shared_ptr<const void> pack_phases(ArrayRef<Phase> phases, int64_t all_taps,
                                        const TapMatrices& weight) {
  SmallVector<int64_t, 16> form;
  int64_t floats = 0;
  for (const Phase& phase : phases) {
    form.push_back(count_of(phase.taps));
    form.append(phase.taps);
    floats += floats_for(phase, weight);
  }
  return weight.prepare(form, floats, [&](const TapMatrices::Block& block, float* packed) {
    for (const Phase& phase : phases) {
      const int64_t depth = depth_of(phase, weight);
      const int64_t width = packed_width(depth, weight.columns());
      int64_t row = block.rows.begin;
      for (const int64_t tap : phase.taps) {
        const Matrix part = row_major(block.data + tap * block.width, block.rows.size(),
                                      block.columns.size(), all_taps * block.width);
        float* place = packed + block.columns.begin * depth + row * width;
        width == 1 ? kernels().copy(transposed(part), place, depth)
                   : kernels().copy(part, place, width);
        row += weight.depth();
      }
      packed += floats_for(phase, weight);
    }
  });
}

bool has_dense_result(const Phase& phase) {
  return phase.strides == whole_phase(phase.windows).strides;
}

void run_phase(const Phase& phase, const Image& image, const PackedMatrix& weight, float* result) {
  const int64_t positions = phase.windows.positions();
  const int64_t depth = phase.windows.taps() * image.channels;
  const int64_t filters = weight.columns;
  const int64_t wanted = depth * filters > kResidentFloats ? kRowsForLargeWeights
                                                           : kPatchFloats / (depth + filters) + 1;
  const bool is_dense = has_dense_result(phase);
  const auto run_block = [&](Span block, Span columns) {
    const int64_t width = columns.size();
    const int64_t stride = depth > kNarrowPatch ? spread_stride(depth) : depth;
    const Scratch<float> patches(block.size() * stride);
    const Scratch<float> products(is_dense ? 0 : block.size() * width);
    float* const first = result + columns.begin;
    copy_windows(phase.windows, image, block, patches.data(), stride);
    multiply_packed(
        row_major(patches.data(), block.size(), depth, stride),
        columns_of(weight, depth, columns.begin, width),
        is_dense ? Target{first + (phase.first_pixel + block.begin) * filters, filters, false}
                 : Target{products.data(), width, false});
    if (is_dense) return;
    phase.windows.for_each_run(block, [&](const Run& run) {
      kernels().copy(
          row_major(products.data() + (run.first - block.begin) * width, run.count, width, width),
          first + phase.pixel_of(run) * filters, phase.strides.back() * filters);
    });
  };
  for_each_block_of(positions, filters, round_up(wanted, kRowUnit),
                    threads_for_product(positions, depth, filters), run_block);
}

void run_phases(ArrayRef<Phase> phases, int64_t all_taps, const float* image,
                const TapMatrices& weight, float* result) {
  const int64_t channels = weight.depth();
  const Phase& first = phases.front();
  if (phases.size() == 1 && all_taps == count_of(first.taps) && has_dense_result(first) &&
      winograd::suits(first.windows, channels, weight.columns()) &&
      winograd::convolve(first, image, weight, result)) {
    return;
  }
  const std::shared_ptr<const void> memory = pack_phases(phases, all_taps, weight);
  const auto* packed = static_cast<const float*>(memory.get());
  for (const Phase& phase : phases) {
    run_phase(phase, {image, channels, channels},
              packed_matrix(packed, depth_of(phase, weight), weight.columns()), result);
    packed += floats_for(phase, weight);
  }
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

void convolve(const Convolution& problem, const float* input, const ConvolutionWeight& weight,
              float* result) {
  run_phases(whole_phase(problem.windows), problem.windows.taps(), input,
             TapMatrices(problem, weight, false), result);
}

void input_gradient(const Convolution& problem, const float* gradient,
                    const ConvolutionWeight& weight, float* result) {
  std::vector<Phase> phases;
  for_each_transposed_phase(problem.windows, [&](const Phase& phase) { phases.push_back(phase); });
  run_phases(phases, problem.windows.taps(), gradient, TapMatrices(problem, weight, true), result);
}

// Each task has some channels and some positions, and sums of its own.
void weight_gradient(const Convolution& problem, const float* gradient, const float* input,
                     float* result) {
  constexpr int64_t kChannelUnit = 16;
  constexpr int64_t kLeastRowsPerPart = 512;
  const Windows& windows = problem.windows;
  const int64_t channels = problem.channels;
  const int64_t filters = problem.filters;
  if (winograd::suits(windows, channels, filters) &&
      winograd::weight_gradient(problem, gradient, input, result)) {
    return;
  }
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
