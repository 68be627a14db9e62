#pragma once

#include <string_view>

#include "bellows/torch/tensor/boxed.h"

namespace bellows {

/// The views that change a dtype or a lazy bit, without forcing a size. Null for other operators.
BoxedFunction find_complex_view(std::string_view name);

}  // namespace bellows
