#pragma once

#include <ATen/core/Tensor.h>

#include "bellows/ir/rnn.h"

namespace bellows {

/// Whether a tensor is float32 on the device, with no subclass, transform or tangent that would
/// need to see each operator.
bool is_plain_float(const at::Tensor& tensor);

/// One direction of one recurrent layer, with autograd. The operands are plain, and are those of
/// Prim::Recurrence with their blocks merged into the width. Gives the hidden state after each
/// step, and the last whole state.
std::pair<at::Tensor, at::Tensor> run_recurrence(RnnMode mode, const at::Tensor& gates,
                                                 const at::Tensor& weight, const at::Tensor& bias,
                                                 const at::Tensor& state, const at::Tensor& active);

}  // namespace bellows
