#pragma once

#include <vector>

#include "bellows/backends/pjrt/emit/hlo.h"
#include "bellows/backends/pjrt/padding/padding.h"

namespace bellows::pjrt {

/// True sizes inside a function, and the masks that keep padding out of results.
class Sizes {
 public:
  /// `leaf` gives the value of a Slot or Symbol that is not fixed.
  Sizes(Function& function, const Program& program, const Padding& padding,
        std::function<Tensor(const SizeTerm&)> leaf);

  /// The value of a term, if this module has only one.
  std::optional<int64_t> fixed(int term) const;

  /// Both are scalars. A term's first use must not be inside a loop.
  Tensor value(int term);
  Tensor length(PaddedDim padded_dim, DType dtype = DType::I64);

  /// Which elements of `shape` lie within `padded_dim` along `dim`. Null if that is all of them.
  Tensor within(PaddedDim padded_dim, ArrayRef<int64_t> shape, int dim);

  /// `x`, with `fill` in the padding of these dimensions, or of all.
  Tensor mask(const Tensor& x, ArrayRef<PaddedDim> padded_dims, ArrayRef<int> dims,
              const Tensor& fill);
  Tensor mask(const Tensor& x, ArrayRef<PaddedDim> padded_dims, const Tensor& fill);

 private:
  Tensor compute(const SizeTerm& term);

  Function& function_;
  const Program& program_;
  const Padding& padding_;
  std::function<Tensor(const SizeTerm&)> leaf_;
  std::vector<Tensor> values_;
};

}  // namespace bellows::pjrt
