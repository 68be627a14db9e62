#pragma once

#include "bellows/torch/host/fallback.h"
#include "bellows/torch/tensor/boxed.h"

namespace bellows {

/// Makes a kernel of a function of the arguments, which gets plain numbers in place of counts.
template <c10::IValue (*Function)(ArrayRef<c10::IValue>)>
void plain_kernel(const c10::OperatorHandle& op, Stack* stack) {
  const size_t count = op.schema().arguments().size();
  force_numbers(*stack, count);
  c10::IValue result = Function(arguments_of(op, *stack));
  torch::jit::drop(*stack, count);
  stack->push_back(std::move(result));
}

}  // namespace bellows
