#pragma once

#include <ATen/core/Tensor.h>
#include <torch/library.h>

// Eager has a fused kernel for some calls, with only a first derivative in reverse mode. For the
// others it takes the formula, which has all derivatives. Ours is fused for more calls than
// eager's, and must have those derivatives too.

namespace bellows {

/// Whether eager's fused kernel takes these operands. The mask may be undefined.
c10::SymBool is_fused_in_eager(const at::Tensor& query, const at::Tensor& key,
                               const at::Tensor& value, const at::Tensor& mask, double rate,
                               bool grouped);

inline bool has_tangent(const at::Tensor& tensor) {
  return tensor.defined() && tensor._fw_grad(0).defined();
}

/// Only for the device's autograd key.
void register_attention_gradient(torch::Library& library);

}  // namespace bellows
