#pragma once

#include <string_view>

#include "bellows/torch/tensor/boxed.h"

namespace bellows {

/// The kernel of an operator that makes, clones, resizes or sets storages, by ATen's name. It runs
/// when there is no lowering, or that declines. Null for all other operators.
BoxedFunction find_storage_operator(std::string_view name);

}  // namespace bellows
