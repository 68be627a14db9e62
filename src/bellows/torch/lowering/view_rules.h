#pragma once

#include <string_view>

#include "bellows/ir/size/geometry.h"
#include "bellows/torch/lowering/lowering.h"

namespace bellows {

/// The geometries of a view operator's results, for sizes that may be symbolic. It declines where
/// eager raises, and where it cannot tell. Static views are left to PyTorch's own kernels.
using ViewRule = SmallVector<Geometry, 1> (*)(const Geometry& self, const Call& call);

/// `shape` with its -1 filled in, required to hold `numel` elements.
Shape inferred_shape(Shape shape, const Size& numel);

struct SliceSpan {
  Size start;
  Size length;
};

/// What Python's `[start:end:step]` takes of `size` elements. The step is positive.
SliceSpan slice_span(const Size& size, const Size& start, const Size& end, int64_t step);

/// By ATen's name, as in "slice.Tensor". Null if there is none.
ViewRule find_view_rule(std::string_view name);

}  // namespace bellows
