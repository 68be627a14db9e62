#pragma once

#include "bellows/torch/ops/pointwise.h"

// What the operators that move elements share.

namespace bellows {

/// Some elements of an array, arranged in `shape`. One description serves an operator's read and
/// its gradient's write. The fields are those of Prim::Gather.
struct Places {
  Shape shape;
  Dims follows;
  SmallVector<Value, 2> indices;
  bool unique = false;

  Value read(const Value& source) const;
  /// `update` is broadcast to `shape`. Takes every dtype: Bool sums and products are logical.
  Value write(const Value& base, const Value& update, Combiner combiner = Combiner::Replace) const;
};

/// Whole slices of an array of this shape: the dimensions of `positions` take the place of `dim`.
Places slices_at(ArrayRef<Size> shape, int dim, const Value& positions);
/// Single elements: `positions` has the array's rank, and replaces the coordinate along `dim`.
Places elements_at(int dim, const Value& positions);

inline Value take_slices(const Value& x, int dim, const Value& positions) {
  return slices_at(x.shape(), dim, positions).read(x);
}

/// Gives `x` trailing unit dimensions, so that its first meets `dim` of a value of `rank`.
Value aligned_at(const Value& x, int dim, int rank);

Value move_dim(const Value& x, int from, int to);
Shape with_size(ArrayRef<Size> shape, int dim, const Size& size);
Shape without_dim(ArrayRef<Size> shape, int dim);

/// Lengthens `dim` with the rank-0 `fill`.
Value padded(const Value& x, int dim, const Size& before, const Size& after, const Value& fill);

/// For each position below `total`, how many of `ends` are at most it. They lie in [0, total].
Value segment_of_each(const Value& ends, const Size& total);

/// Rank-0 Bool: whether I64 `offsets` never decrease and lie in [0, total].
Value offsets_are_ordered(const Value& offsets, const Size& total);

/// Declines if there are indices into an empty dimension, since no value could make them good.
inline void require_room_for(const Value& indices, const Size& extent) {
  require(extent != 0 || !surely(is_less(0, indices.numel())));
}

inline Value at_least_1d(const Value& x) { return x.rank() == 0 ? reshape(x, {1}) : x; }
inline Value size_as(const Size& size, DType dtype) { return cast(size_value(size), dtype); }
inline Value holds_everywhere(const Value& condition) {
  return reduce_all(condition, Combiner::Min);
}
inline bool is_index_type(DType dtype) { return dtype == DType::I64 || dtype == DType::I32; }

}  // namespace bellows
