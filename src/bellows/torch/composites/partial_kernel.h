#pragma once

#include <optional>

#include "bellows/torch/host/fallback.h"
#include "bellows/torch/tensor/boxed.h"

namespace bellows {

/// Takes an operator's arguments, and gives its results. It gives nothing for arguments that it
/// does not handle, bad ones included.
using PartialFunction = std::optional<Stack> (*)(ArrayRef<c10::IValue>);

/// Makes a kernel of such a function. The rest of the calls get eager's result or eager's error.
template <PartialFunction Function, BoxedFunction Otherwise = run_fallback>
void partial_kernel(const c10::OperatorHandle& op, Stack* stack) {
  std::optional<Stack> results = Function(arguments_of(op, *stack));
  if (!results) return Otherwise(op, stack);
  torch::jit::drop(*stack, op.schema().arguments().size());
  for (c10::IValue& result : *results) stack->push_back(std::move(result));
}

}  // namespace bellows
