#include "bellows/torch/ops/reduction.h"

#include <algorithm>

namespace bellows {

Reduction::Reduction(ArrayRef<Size> shape, ArrayRef<int> dims, bool keepdim)
    : shape_(shape), keepdim_(keepdim) {
  for (int dim = 0; dim < count_of(shape); ++dim) {
    (llvm::is_contained(dims, dim) ? dims_ : kept_).push_back(dim);
  }
}

Reduction Reduction::over(const Operand& self, const std::optional<Ints>& dims, bool keepdim) {
  if (!dims || dims->empty()) {
    return {self.shape(), dims_between(0, self.rank()), keepdim};
  }
  Dims wrapped;
  for (const int64_t given : *dims) {
    const int dim = wrap_dim(given, self.rank());
    require(!llvm::is_contained(wrapped, dim));
    wrapped.push_back(dim);
  }
  return {self.shape(), wrapped, keepdim};
}

Reduction Reduction::along(const Operand& self, std::optional<int64_t> dim, bool keepdim) {
  return over(self, dim ? Ints{*dim} : Ints{}, keepdim);
}

Size Reduction::count() const {
  Size count = 1;
  for (const int dim : dims_) {
    count = count * shape_[dim];
  }
  return count;
}

Value Reduction::result(const Value& reduced, DType dtype) const {
  Value value = cast(reduced, dtype);
  if (!keepdim_) {
    return value;
  }
  Shape shape = shape_;
  for (const int dim : dims_) {
    shape[dim] = 1;
  }
  return reshape(value, shape);
}

Value first_position_of(const Value& extreme, const Value& x, const Reduction& reduction) {
  Shape extents;
  for (const int dim : reduction.dims()) {
    extents.push_back(x.size(dim));
  }
  const DType dtype = position_type(reduction.count());
  const Value positions = reshape(cast(iota(reduction.count()), dtype), extents);
  Value is_extreme = eq(x, reduction.spread(extreme));
  if (is_float(x.dtype())) {
    is_extreme = is_extreme | is_nan(x);
  }
  const Value candidates =
      select(is_extreme, broadcast_in_dims(positions, x.shape(), reduction.dims()),
             constant_bits(highest_bits(dtype), dtype));
  return cast(reduction.combine(candidates, Combiner::Min), DType::I64);
}

}  // namespace bellows
