#pragma once

#include <array>
#include <optional>

#include "bellows/ir/graph/expression.h"

namespace bellows {

/// The weights of cubic convolution for the four samples around a point, `t` past the second.
std::array<Value, 4> cubic_weights(const Value& t);
/// Their derivatives by `t`.
std::array<Value, 4> cubic_slopes(const Value& t);

/// One dimension of a resizing, from `length` inputs to `count` outputs.
struct Stretch {
  Size length;
  Size count;
  std::optional<double> factor;
  bool align_corners;

  /// The distance in the input between two outputs.
  Value step(DType dtype) const;
  Value centres(DType dtype) const;
};

/// For each spatial dimension of [batch, channels, spatial...]. Requires that none is empty.
SmallVector<Stretch, 3> stretches_of(ArrayRef<Size> input_shape, ArrayRef<Size> counts,
                                     int spatial_rank, bool align_corners,
                                     ArrayRef<std::optional<double>> factors);

}  // namespace bellows
