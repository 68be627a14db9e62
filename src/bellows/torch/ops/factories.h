#pragma once

#include "bellows/torch/lowering/rules.h"

namespace bellows {

/// Requires that no size is negative, and that the tensor's bytes can be counted.
void require_valid_shape(ArrayRef<Size> shape);

}  // namespace bellows
