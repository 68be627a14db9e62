#include "bellows/backends/cpu/native/portable/regions.h"

#include <algorithm>

#include "bellows/backends/cpu/native/matrix.h"
#include "bellows/support/threads.h"

namespace bellows::cpu {
namespace {

/// Calls `visit(bin, pixel, weight)` for each tap of a region. Both count rows of channels.
template <typename T, typename Visit>
void for_each_tap(const Regions<T>& regions, int64_t region, Visit visit) {
  const RegionAxis<T>& rows = regions.rows;
  const RegionAxis<T>& columns = regions.columns;
  for (int64_t row = region * rows.bins; row < (region + 1) * rows.bins; ++row) {
    for (int64_t down = row * rows.taps; down < (row + 1) * rows.taps; ++down) {
      if (rows.positions[down] < 0) continue;
      const int64_t line = regions.image_of[region] * rows.pixels + rows.positions[down];
      for (int64_t column = 0; column < columns.bins; ++column) {
        const int64_t first = (region * columns.bins + column) * columns.taps;
        for (int64_t across = first; across < first + columns.taps; ++across) {
          if (columns.positions[across] < 0) continue;
          visit(row * columns.bins + column, line * columns.pixels + columns.positions[across],
                rows.weights[down] * columns.weights[across]);
        }
      }
    }
  }
}

template <typename T>
void add_scaled(T* __restrict total, const T* __restrict terms, T factor, int64_t count) {
  for (int64_t i = 0; i < count; ++i) total[i] += factor * terms[i];
}

template <typename T>
int threads_for(const Regions<T>& regions) {
  const auto taps = [](const RegionAxis<T>& axis) {
    return static_cast<double>(axis.bins * axis.taps);
  };
  return threads_for_multiplications(static_cast<double>(regions.count * regions.channels) *
                                     taps(regions.rows) * taps(regions.columns));
}

}  // namespace

template <typename T>
void pool_regions(const Regions<T>& regions, const T* images, T* bins) {
  const int64_t channels = regions.channels;
  const int64_t region_size = regions.rows.bins * regions.columns.bins * channels;
  const int threads = threads_for(regions);
  run_tasks(threads, [&](int thread) {
    for (int64_t region = thread; region < regions.count; region += threads) {
      std::fill_n(bins + region * region_size, region_size, T{0});
      for_each_tap(regions, region, [&](int64_t bin, int64_t pixel, T weight) {
        add_scaled(bins + bin * channels, images + pixel * channels, weight, channels);
      });
    }
  });
}

// Regions overlap, so each thread owns some channels. The sums are then the same for any number.
template <typename T>
void pool_regions_backward(const Regions<T>& regions, const T* of_bins, T* of_images) {
  constexpr int64_t kCacheLine = 64 / sizeof(T);
  const int64_t channels = regions.channels;
  const int64_t pixels = regions.images * regions.rows.pixels * regions.columns.pixels;
  const int64_t share = round_up(divide_up(channels, threads_for(regions)), kCacheLine);
  run_tasks(static_cast<int>(divide_up(channels, share)), [&](int thread) {
    const int64_t first = thread * share;
    const int64_t count = std::min(share, channels - first);
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      std::fill_n(of_images + pixel * channels + first, count, T{0});
    }
    for (int64_t region = 0; region < regions.count; ++region) {
      for_each_tap(regions, region, [&](int64_t bin, int64_t pixel, T weight) {
        add_scaled(of_images + pixel * channels + first, of_bins + bin * channels + first, weight,
                   count);
      });
    }
  });
}

template void pool_regions(const Regions<float>&, const float*, float*);
template void pool_regions(const Regions<double>&, const double*, double*);
template void pool_regions_backward(const Regions<float>&, const float*, float*);
template void pool_regions_backward(const Regions<double>&, const double*, double*);

}  // namespace bellows::cpu
