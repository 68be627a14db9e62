#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "bellows/torch/lowering/lowered_call.h"

namespace bellows {

/// For the commonest operators, gives a kernel that takes usual calls without boxing them, and
/// leaves the rest to `general`. For others, gives `general`. `lowered` may be null.
c10::KernelFunction with_direct_calls(const c10::OperatorHandle& op, const LoweredOperator* lowered,
                                      c10::KernelFunction general);

}  // namespace bellows
