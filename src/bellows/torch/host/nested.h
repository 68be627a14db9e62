#pragma once

#include <ATen/core/Tensor.h>

// A strided nested tensor on the device is PyTorch's own: one storage on the device, and the sizes,
// strides and offsets of its parts on the host. Call without the graph's lock.

namespace bellows {

/// Gives a kernel to each operator on nested tensors that has none yet.
void register_nested_operators();

/// False for the jagged layout, which is a subclass in Python.
bool is_strided_nested(const at::Tensor& tensor);

/// The whole storage, as a vector.
at::Tensor elements_of(const at::Tensor& nested);

/// A tensor whose parts lie in `elements` as those of `like` do in its own.
at::Tensor nested_over(const at::Tensor& elements, const at::Tensor& like);

}  // namespace bellows
