#include "bellows/torch/dispatch/size_lists.h"

#include "bellows/torch/host/fallback.h"
#include "bellows/torch/host/placeholders.h"
#include "bellows/torch/tensor/boxed.h"
#include "bellows/torch/tensor/sym_nodes.h"
#include "bellows/torch/tensor/thread_state.h"

namespace bellows {
namespace {

using c10::IValue;

bool has_own_symbol(const IValue& value) {
  return value.isList() && std::ranges::any_of(value.toListRef(), [](const IValue& element) {
           return element.isSymInt() && is_own_node(element.toSymInt().toSymNodeImplUnowned());
         });
}

void force_size_lists(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const ArrayRef<IValue> arguments = arguments_of(op, *stack);
  const c10::DispatchKeySet below =
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kSizeListKey);
  if (std::ranges::none_of(arguments, has_own_symbol)) return op.redispatchBoxed(below, stack);
  if (std::ranges::any_of(arguments, is_for_device)) {
    const Stack original = *stack;
    try {
      return op.redispatchBoxed(below, stack);
    } catch (const c10::Error& error) {
      // A composite that knows only plain sizes says this before it does anything.
      if (error.msg().find("only concrete integers") == std::string::npos) throw;
    }
    *stack = original;
  }
  force_numbers(*stack, arguments.size());
  op.redispatchBoxed(below, stack);
}

bool is_size_list(const c10::Argument& argument) {
  c10::TypePtr type = argument.real_type();
  if (const auto* optional = type->castRaw<c10::OptionalType>()) type = optional->getElementType();
  const auto* list = type->castRaw<c10::ListType>();
  return list && list->getElementType()->kind() == c10::SymIntType::Kind;
}

}  // namespace

void register_size_list_kernels() {
  register_default_kernel(kSizeListKey, c10::KernelFunction::makeFallthrough());
  for_each_operator([](const c10::OperatorHandle& op) {
    if (std::ranges::none_of(op.schema().arguments(), is_size_list)) return;
    register_kernel(op.operator_name(), kSizeListKey,
                    c10::KernelFunction::makeFromBoxedFunction<force_size_lists>());
  });
}

}  // namespace bellows
