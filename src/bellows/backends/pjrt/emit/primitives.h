#pragma once

#include "bellows/backends/pjrt/emit/platform.h"
#include "bellows/backends/pjrt/emit/sizes.h"

// Primitives on padded values. Each gives a tensor in the capacities of its result, whose true
// elements do not depend on what the operands' padding holds.

namespace bellows::pjrt {

struct Padded {
  Tensor tensor;
  PaddedShape padded_dims;
  /// For each dimension, whether all its true elements are known to be the same.
  SmallVector<bool, 6> is_uniform;
};

/// One instruction and what it is made from. Its result is not empty.
struct OpContext {
  Function& function;
  Sizes& sizes;
  Platform platform;
  const Instruction& instruction;
  SmallVector<const Padded*> operands;
  const PaddedShape& padded_dims;
  Lengths shape;

  const Padded& operand(int index) const { return *operands[index]; }
  const Tensor& tensor(int index) const { return operands[index]->tensor; }
  template <typename Fields>
  Fields attrs() const {
    return instruction.attrs.as<Fields>();
  }
  Tensor zero() const { return function.integer(0, instruction.dtype); }

  /// For a primitive whose first operand is a factor.
  Multiplication multiplication() const;

  /// An operand in the capacities of `wanted`, with zeros in all padding.
  Tensor zero_padded(int index, ArrayRef<PaddedDim> wanted) const {
    const Tensor resized = resize(tensor(index), capacities_of(wanted));
    return sizes.mask(resized, wanted, function.integer(0, resized.dtype));
  }
};

Tensor emit_elementwise(const OpContext& op);

Tensor emit_reshape(const OpContext& op);
Tensor emit_slice(const OpContext& op);
Tensor emit_reverse(const OpContext& op);
Tensor emit_concat(const OpContext& op);
Tensor emit_update_slice(const OpContext& op);

Tensor emit_gather(const OpContext& op);
Tensor emit_scatter(const OpContext& op);

Tensor emit_reduce(const OpContext& op);
Tensor emit_nonzero(const OpContext& op);
Tensor emit_arg_sort(const OpContext& op);
Tensor emit_matmul(const OpContext& op);

Tensor emit_convolution(const OpContext& op);
Tensor emit_convolution_input_gradient(const OpContext& op);
Tensor emit_convolution_weight_gradient(const OpContext& op);

/// A recurrence or its gradient.
Tensor emit_recurrence(const OpContext& op);

Tensor emit_suppress(const OpContext& op);
Tensor emit_pool_regions(const OpContext& op);
Tensor emit_pool_regions_gradient(const OpContext& op);
Tensor emit_sum_alignments(const OpContext& op);

/// `key_window` is the capacity of the attention's measure, where it has one.
Tensor emit_attention(const OpContext& op, int64_t key_window);
/// Each is in the capacities of the operand that it belongs to.
SmallVector<Tensor> emit_attention_gradients(const OpContext& op, int64_t key_window);
/// Whether cuDNN has a kernel for an attention or its gradients, if the scale is a constant.
bool suits_cudnn(const OpContext& op);
Tensor emit_cudnn_attention(const OpContext& op, double scale);
SmallVector<Tensor> emit_cudnn_attention_gradients(const OpContext& op, double scale);
/// The measure of a jagged attention: the most keys that a block of queries spans.
Tensor emit_key_span(const OpContext& op);

}  // namespace bellows::pjrt
