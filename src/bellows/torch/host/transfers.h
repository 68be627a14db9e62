#pragma once

#include <string_view>

#include "bellows/torch/tensor/boxed.h"

namespace bellows {

/// The kernel of an operator that copies to or from the host, by ATen's name. It runs when there is
/// no lowering, or that declines. Null for all other operators.
BoxedFunction find_transfer(std::string_view name);

/// The first element, as `item` gives it.
c10::Scalar read_scalar(const at::Tensor& self);

}  // namespace bellows
