#pragma once

#include <ATen/core/TensorBase.h>

#include "bellows/torch/lowering/lowered_call.h"

namespace bellows {

/// `try_lowering` for arguments that are on no stack. `tensors` gets the results, of which those
/// that are written to an argument stay undefined.
bool record_call(const LoweredOperator& op, const c10::IValue* arguments,
                 SmallVector<at::TensorBase, 3>& tensors, Declined& why);

}  // namespace bellows
