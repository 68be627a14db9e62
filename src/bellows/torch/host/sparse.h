#pragma once

#include <ATen/core/Tensor.h>

// A sparse tensor on the device is PyTorch's own, over indices and values on the device. Its
// arithmetic goes through the fallback, but for what composites/sparse.cpp compiles. Call without
// the graph's lock.

namespace bellows {

void register_sparse_operators();

/// COO, or one of the compressed layouts.
bool is_sparse(const at::Tensor& tensor);

/// One or two tensors of indices, and then the values.
using SparseParts = c10::SmallVector<at::Tensor, 3>;

SparseParts parts_of(const at::Tensor& sparse);

/// Gives `sparse` these parts, with no copy, and the sizes of `like`.
void set_parts(const at::Tensor& sparse, const SparseParts& parts, const at::Tensor& like);

/// A tensor with the sizes and layout of `like`, on the device of its parts.
at::Tensor sparse_over(const SparseParts& parts, const at::Tensor& like);

}  // namespace bellows
