#pragma once

#include "bellows/torch/lowering/rules.h"

namespace bellows {

/// The dimensions of a shape that an operator reduces, and the moves between that shape and the
/// reduced one.
class Reduction {
 public:
  Reduction(ArrayRef<Size> shape, ArrayRef<int> dims, bool keepdim = false);

  /// From an operator's `dim` argument, where none or an empty list means all.
  static Reduction over(const Operand& self, const std::optional<Ints>& dims, bool keepdim = false);
  static Reduction along(const Operand& self, std::optional<int64_t> dim, bool keepdim = false);

  const Dims& dims() const { return dims_; }
  /// How many elements go into each result.
  Size count() const;
  Value count(DType dtype) const { return cast(size_value(count()), dtype); }

  Value combine(const Value& x, Combiner combiner) const { return reduce(x, combiner, dims_); }
  Value sum(const Value& x) const { return combine(x, Combiner::Sum); }
  Value mean(const Value& x) const { return sum(x) / count(x.dtype()); }

  /// Broadcasts a reduced value back to the whole shape.
  Value spread(const Value& reduced) const { return broadcast_in_dims(reduced, shape_, kept_); }
  /// A reduced value as the operator returns it.
  Value result(const Value& reduced, DType dtype) const;

 private:
  Shape shape_;
  Dims dims_;
  Dims kept_;
  bool keepdim_;
};

/// The narrowest integer type for positions along an extent. Narrow lanes make wide vectors.
inline DType position_type(const Size& extent) {
  return extent.range().high <= INT32_MAX ? DType::I32 : DType::I64;
}

/// Where `x` first has the value `extreme`, or NaN, as a row-major I64 position among the
/// dimensions that are reduced.
Value first_position_of(const Value& extreme, const Value& x, const Reduction& reduction);

}  // namespace bellows
