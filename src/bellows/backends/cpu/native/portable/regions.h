#pragma once

#include <cstdint>

// Prim::PoolRegions and its gradient, for float and double. All arrays are dense, and both use all
// threads that the size is worth.

namespace bellows::cpu {

/// Along one axis, the pixels that each bin of each region sums.
template <typename T>
struct RegionAxis {
  int64_t pixels;
  int64_t bins;
  int64_t taps;
  const int64_t* positions;  ///< [regions, bins, taps], negative for a tap that is not used.
  const T* weights;
};

template <typename T>
struct Regions {
  int64_t images;
  int64_t channels;
  int64_t count;
  const int64_t* image_of;
  RegionAxis<T> rows;
  RegionAxis<T> columns;
};

template <typename T>
void pool_regions(const Regions<T>& regions, const T* images, T* bins);

template <typename T>
void pool_regions_backward(const Regions<T>& regions, const T* of_bins, T* of_images);

}  // namespace bellows::cpu
