#include "bellows/backends/cpu/native/convolution/winograd.h"

#include <atomic>
#include <vector>

#include "bellows/backends/cpu/native/matrix.h"
#include "bellows/backends/cpu/native/partials.h"
#include "bellows/backends/cpu/native/scratch.h"
#include "bellows/support/piece_queue.h"
#include "bellows/support/threads.h"

namespace bellows::cpu::winograd {
namespace {

constexpr int kComponents = 16;
constexpr int kTaps = 9;

/// The tiles of 2 x 2 positions that cover a batch, in row-major order.
class Tiles {
 public:
  explicit Tiles(const Windows& windows)
      : rows_(windows.axes[1]),
        columns_(windows.axes[2]),
        down_(divide_up(rows_.positions, 2)),
        across_(divide_up(columns_.positions, 2)),
        count_(windows.batch * down_ * across_) {}

  int64_t count() const { return count_; }

  /// The 4 x 4 pixels that a tile reads. `outside` stands for those beyond the image.
  Places<const float, 16> patch(int64_t tile, const float* image, int64_t stride,
                                const float* outside) const {
    return square<4>(tile, {rows_.origin, columns_.origin}, {rows_.pixels, columns_.pixels}, image,
                     stride, outside);
  }

  template <typename Element>
  Places<Element, 4> positions(int64_t tile, Element* image, int64_t stride,
                               Element* outside) const {
    return square<2>(tile, {0, 0}, {rows_.positions, columns_.positions}, image, stride, outside);
  }

 private:
  struct Point {
    int64_t y;
    int64_t x;
  };

  template <int Side, typename Element>
  Places<Element, Side * Side> square(int64_t tile, Point origin, Point size, Element* image,
                                      int64_t stride, Element* outside) const {
    const int64_t tile_row = tile / across_;
    const int64_t batch = tile_row / down_;
    const int64_t top = origin.y + 2 * (tile_row % down_);
    const int64_t left = origin.x + 2 * (tile % across_);
    Places<Element, Side * Side> places;
    for (int i = 0; i < Side * Side; ++i) {
      const int64_t y = top + i / Side;
      const int64_t x = left + i % Side;
      const bool is_inside = y >= 0 && y < size.y && x >= 0 && x < size.x;
      places.at[i] = is_inside ? image + ((batch * size.y + y) * size.x + x) * stride : outside;
    }
    return places;
  }

  Axis rows_;
  Axis columns_;
  int64_t down_;
  int64_t across_;
  int64_t count_;
};

/// A matrix for each component, in scratch memory.
class Components {
 public:
  Components(int64_t rows, int64_t columns)
      : columns_(columns),
        row_stride_(spread_stride(columns)),
        stride_(spread_stride(rows * row_stride_)),
        data_(kComponents * stride_) {}

  int64_t stride() const { return stride_; }
  /// In the first component.
  float* row(int64_t index) const { return data_.data() + index * row_stride_; }
  Matrix matrix(int component, int64_t rows) const {
    return row_major(data_.data() + component * stride_, rows, columns_, row_stride_);
  }
  Target target(int component, bool accumulate) const {
    return {data_.data() + component * stride_, row_stride_, accumulate};
  }

 private:
  int64_t columns_;
  int64_t row_stride_;
  int64_t stride_;
  Scratch<float> data_;
};

int threads_for(const Tiles& tiles, int64_t channels, int64_t filters) {
  return threads_for_multiplications(static_cast<double>(kComponents * tiles.count()) *
                                     static_cast<double>((channels + 8) * (filters + 8)));
}

/// The weight's components, each a packed matrix.
class TransformedWeight {
 public:
  /// The taps of a transposed convolution run backwards.
  TransformedWeight(const TapMatrices& weight, bool is_reversed)
      : depth_(weight.depth()),
        columns_(weight.columns()),
        stride_(spread_stride(packed_size(depth_, columns_))) {
    const auto write = [&](const TapMatrices::Block& block, float* components) {
      const int64_t step = is_reversed ? -block.width : block.width;
      const float* taps = block.data + (is_reversed ? (kTaps - 1) * block.width : 0);
      float* panel = components + block.columns.begin * depth_;
      for (int64_t row = block.rows.begin; row < block.rows.end;
           ++row, taps += kTaps * block.width) {
        kernels().winograd.from_taps(taps, step, block.columns.size(), panel + row * block.width,
                                     stride_);
      }
    };
    memory_ = weight.prepare({-kComponents, is_reversed}, kComponents * stride_, write);
  }

  /// Empty past the last component.
  PackedMatrix matrix(int component, Span columns) const {
    if (component == kComponents) return {};
    const float* data = static_cast<const float*>(memory_.get()) + component * stride_;
    return columns_of(packed_matrix(data, depth_, columns_), depth_, columns.begin, columns.size());
  }

 private:
  int64_t depth_;
  int64_t columns_;
  int64_t stride_;
  std::shared_ptr<const void> memory_;
};

/// What one task sums of a weight's gradient.
struct GradientPart {
  Span tiles;
  Span filters;
  Span channels;
};

bool sum_part(const Convolution& problem, const float* gradient, const float* input,
              const GradientPart& part, float* result) {
  constexpr int64_t kSummedTiles = 128;
  const WinogradKernels& maps = kernels().winograd;
  const Tiles tiles(problem.windows);
  const int64_t filters = part.filters.size();
  const int64_t channels = part.channels.size();
  const int64_t height = block_size(part.tiles.size(), kSummedTiles, 1);
  const std::vector<float> zeros(std::max(filters, channels));
  const Components sums(filters, channels);
  const Components gradients(height, filters);
  const Components patches(height, channels);
  for (int64_t first = part.tiles.begin; first < part.tiles.end; first += height) {
    const int64_t rows = std::min(height, part.tiles.end - first);
    for (int64_t i = 0; i < rows; ++i) {
      maps.from_tile(
          tiles.positions(first + i, gradient + part.filters.begin, problem.filters, zeros.data()),
          filters, gradients.row(i), gradients.stride());
      maps.from_patch(
          tiles.patch(first + i, input + part.channels.begin, problem.channels, zeros.data()),
          channels, patches.row(i), patches.stride());
    }
    for (int component = 0; component < kComponents; ++component) {
      multiply_spread(transposed(gradients.matrix(component, rows)),
                      patches.matrix(component, rows),
                      sums.target(component, first > part.tiles.begin));
    }
  }
  bool is_finite = true;
  for (int64_t i = 0; i < filters; ++i) {
    float* taps =
        result + (part.filters.begin + i) * kTaps * problem.channels + part.channels.begin;
    is_finite &= maps.to_taps(sums.row(i), sums.stride(), channels, taps, problem.channels);
  }
  return is_finite;
}

}  // namespace

bool suits(const Windows& windows, int64_t channels, int64_t filters) {
  constexpr int64_t kLeastWidth = 32;
  // In multiplications, for each channel and filter.
  constexpr int64_t kCostOfWeight = 96;
  const auto is_three_wide = [](const Axis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  const Axis& outer = windows.axes[0];
  const bool is_planar =
      outer.pixels == 1 && outer.positions == 1 && outer.taps == 1 && outer.origin == 0;
  return is_planar && is_three_wide(windows.axes[1]) && is_three_wide(windows.axes[2]) &&
         std::min(channels, filters) >= kLeastWidth &&
         kComponents * Tiles(windows).count() + kCostOfWeight < kTaps * windows.positions();
}

bool convolve(const Phase& phase, const float* image, const TapMatrices& weight, float* result) {
  const WinogradKernels& maps = kernels().winograd;
  const Tiles tiles(phase.windows);
  const int64_t channels = weight.depth();
  const int64_t filters = weight.columns();
  const TransformedWeight transformed(weight, phase.taps.front() != 0);
  const std::vector<float> zeros(channels);
  // A weight that leaves the second cache must meet more tiles each time that it comes back.
  const int64_t most_tiles = channels * filters <= 64 * 64     ? 24
                             : channels * filters <= 128 * 128 ? 48
                                                               : 96;
  std::atomic<bool> is_finite = true;
  const auto run_block = [&](Span block, Span columns) {
    const int64_t rows = block.size();
    const Components patches(rows, channels);
    const Components products(rows, columns.size());
    const Scratch<float> unused(columns.size());
    for (int64_t i = 0; i < rows; ++i) {
      maps.from_patch(tiles.patch(block.begin + i, image, channels, zeros.data()), channels,
                      patches.row(i), patches.stride());
    }
    for (int component = 0; component < kComponents; ++component) {
      multiply_packed(patches.matrix(component, rows), transformed.matrix(component, columns),
                      products.target(component, false),
                      transformed.matrix(component + 1, columns));
    }
    for (int64_t i = 0; i < rows; ++i) {
      const auto places =
          tiles.positions(block.begin + i, result + columns.begin, filters, unused.data());
      if (!maps.to_tile(products.row(i), products.stride(), columns.size(), places))
        is_finite = false;
    }
  };
  for_each_block_of(tiles.count(), filters, most_tiles, threads_for(tiles, channels, filters),
                    run_block);
  return is_finite;
}

bool weight_gradient(const Convolution& problem, const float* gradient, const float* input,
                     float* result) {
  constexpr int64_t kLeastTilesPerPart = 128;
  const int64_t channels = problem.channels;
  const int64_t filters = problem.filters;
  const Tiles tiles(problem.windows);
  const int threads = threads_for(tiles, channels, filters);
  const int64_t height = block_size(filters, 144, 24);
  const int64_t width = block_size(channels, 128, 32);
  const int64_t across = divide_up(channels, width);
  const int64_t slices = divide_up(filters, height) * across;
  const int64_t parts = std::clamp<int64_t>(tiles.count() / kLeastTilesPerPart, 1,
                                            divide_up(2 * int64_t{threads}, slices));
  const int64_t size = filters * kTaps * channels;
  const Scratch<float> others((parts - 1) * size);
  std::atomic<bool> is_finite = true;
  run_pieces(threads, static_cast<int>(divide_up(slices * parts, threads)), [&](int task) {
    if (task >= slices * parts) return;
    const int64_t part = task / slices;
    const int64_t filter = task % slices / across * height;
    const int64_t channel = task % across * width;
    const GradientPart own{{tiles.count() * part / parts, tiles.count() * (part + 1) / parts},
                           {filter, std::min(filter + height, filters)},
                           {channel, std::min(channel + width, channels)}};
    float* sums = part == 0 ? result : others.data() + (part - 1) * size;
    if (!sum_part(problem, gradient, input, own, sums)) is_finite = false;
  });
  add_in_parallel(result, others.data(), size, parts - 1, size);
  return is_finite;
}

}  // namespace bellows::cpu::winograd
