#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <vector>

#include "bellows/support/containers.h"

// The dispatcher's rituals. Registrations last as long as the process.

namespace bellows {

using Stack = std::vector<c10::IValue>;
using BoxedFunction = void (*)(const c10::OperatorHandle& op, Stack* stack);

/// The arguments of a call, which lie on top of the stack.
inline llvm::MutableArrayRef<c10::IValue> arguments_of(const c10::OperatorHandle& op,
                                                       Stack& stack) {
  return llvm::MutableArrayRef<c10::IValue>(stack).take_back(op.schema().arguments().size());
}

/// Applies `change` to a value, or to each element of a list, leaving the original list as it is.
inline c10::IValue mapped(const c10::IValue& value,
                          FunctionRef<c10::IValue(const c10::IValue&)> change) {
  if (!value.isList()) return change(value);
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& element : value.toListRef()) list.push_back(change(element));
  return list;
}

inline void register_kernel(const c10::OperatorName& name, c10::DispatchKey key,
                            c10::KernelFunction kernel) {
  new c10::RegistrationHandleRAII(c10::Dispatcher::singleton().registerImpl(
      name, key, std::move(kernel), std::nullopt, nullptr, "Bellows"));
}

/// For all operators that have no kernel for the key.
inline void register_default_kernel(c10::DispatchKey key, c10::KernelFunction kernel) {
  new c10::RegistrationHandleRAII(
      c10::Dispatcher::singleton().registerFallback(key, std::move(kernel), "Bellows"));
}

/// Visits the operators that have been defined so far.
inline void for_each_operator(FunctionRef<void(const c10::OperatorHandle&)> visit) {
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (const auto op = dispatcher.findSchema(name)) visit(*op);
  }
}

}  // namespace bellows
