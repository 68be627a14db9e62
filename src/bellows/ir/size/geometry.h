#pragma once

#include <optional>

#include "bellows/ir/size/size.h"

namespace bellows {

/// Where a tensor's elements lie in its storage, counted in elements.
struct Geometry {
  Shape sizes;
  Shape strides;
  Size offset = 0;

  int rank() const { return count_of(sizes); }
  Size numel() const { return product(sizes); }
  bool is_static() const;
  bool operator==(const Geometry&) const = default;
};

/// Strides with no gaps, for dimensions in `order` from the outermost. An empty order is row-major.
Shape dense_strides(ArrayRef<Size> sizes, ArrayRef<int> order = {});

/// The order for which a geometry is sure to have neither gaps nor overlaps.
std::optional<Dims> dense_order(const Geometry& geometry);

/// The condition that a geometry has no gaps in this order. Sizes of 1 and empty tensors fit.
Size is_dense_in(const Geometry& geometry, ArrayRef<int> order);

/// One past the last element, or 0 for an empty tensor.
Size reach_of(const Geometry& geometry);

Geometry with_known_values(const Geometry& geometry);

/// A size with a large number for each symbol, for comparing strides.
int64_t typical_value(const Size& size);

}  // namespace bellows
