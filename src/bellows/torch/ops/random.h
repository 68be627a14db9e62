#pragma once

#include "bellows/ir/graph/node.h"

namespace bellows {

/// Floats in [0, 1). In F32, the element at row-major position p is `uniform(seed, p)`.
Value uniform_values(ArrayRef<Size> shape, const Value& seed, DType dtype);

}  // namespace bellows
