#pragma once

#include "bellows/torch/ops/places.h"

// The windows of pooling, over the last dimensions of [batch,] channels, spatial...

namespace bellows {

/// Evenly spaced windows along one dimension.
struct Sliding {
  int64_t size;
  int64_t stride;
  int64_t padding;
  int64_t dilation;
  bool ceil_mode;
  Size length;
  Size count;

  /// Whether the windows lie side by side. Elements may be left over after the last.
  bool tiles() const { return size == stride && padding == 0 && dilation == 1; }
};

/// Windows along one dimension, listed one by one. All values are I64.
struct Windows {
  /// [count]: the first position inside the input, and how many positions are inside.
  Value first;
  Value sizes;
  /// [count, taps]: the positions. A short window repeats its last one.
  Value positions;

  /// [count, taps]: false for the repeats.
  Value is_distinct() const;
};

using WindowList = SmallVector<Windows, 3>;

ArrayRef<Size> spatial_shape(const Operand& x, int spatial_rank);

/// Declines unless `x` is an image of floats with this many spatial dimensions, none of them empty.
/// Adaptive pools let the first dimension be empty even where it holds the channels.
void require_image(const Operand& x, int spatial_rank, bool is_adaptive = false);

/// The layout that eager gives to what it makes from an image.
Layout image_layout(const Operand& x, int spatial_rank);

/// The same, but for volumes: of eager's pools over them, only the plain maximum keeps the format.
Layout pooled_layout(const Operand& x, int spatial_rank);

SmallVector<Sliding, 3> sliding_windows(const Operand& x, int spatial_rank, const Ints& sizes,
                                        const Ints& strides, const Ints& paddings,
                                        const Ints& dilations, bool ceil_mode);

Windows listed(const Sliding& sliding);
Windows adaptive_windows(const Size& length, const Size& count);

WindowList all_listed(ArrayRef<Sliding> windows);
WindowList all_adaptive(const Operand& x, int spatial_rank, ArrayRef<Size> counts);

bool all_tile(ArrayRef<Sliding> windows);

/// Requires that `pooled` has one element for each window over `x`.
void require_pooled_shape(const Operand& pooled, const Operand& x, ArrayRef<Sliding> windows);

/// Whether the windows are small enough to give each tap a slice of its own.
bool has_few_taps(ArrayRef<Sliding> windows);

/// Calls `visit` for each tap in row-major order, with the elements that it meets in all windows
/// and its distance from their corners in the flattened image. Padding reads as the rank-0 `fill`.
void for_each_tap(const Value& x, ArrayRef<Sliding> windows, const Value& fill,
                  FunctionRef<void(const Value&, const Size&)> visit);

/// Repeats each element over its window, where all `windows` tile. What is left over gets the last.
Value over_tiles(const Value& pooled, ArrayRef<Sliding> windows);

}  // namespace bellows
