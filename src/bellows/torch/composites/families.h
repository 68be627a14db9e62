#pragma once

#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include "bellows/torch/tensor/tensor.h"

// What the files of composites share. Each registers its own kernels.

namespace bellows {

inline bool has_symbolic_sizes(const at::Tensor& tensor) {
  return symbolic_geometry(impl_of(tensor)) != nullptr;
}
inline bool is_given(const std::optional<at::Tensor>& tensor) {
  return tensor && tensor->defined();
}
inline bool surely(const c10::SymBool& condition) {
  return condition.statically_known_true(__FILE__, __LINE__);
}

void register_attention_composites(torch::Library& library);
void register_layer_composites(torch::Library& library);
void register_product_composites(torch::Library& library);
void register_loss_composites(torch::Library& library);
/// Only for the device's autograd key.
void register_gradient_composites(torch::Library& library);
/// These two stay below autograd.
void register_encoder_composites();
void register_nested_composites();

}  // namespace bellows
