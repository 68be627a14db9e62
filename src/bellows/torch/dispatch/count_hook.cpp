#include "bellows/torch/dispatch/count_hook.h"

#include "bellows/torch/host/fallback.h"
#include "bellows/torch/host/placeholders.h"
#include "bellows/torch/tensor/autograd_switch.h"
#include "bellows/torch/tensor/boxed.h"
#include "bellows/torch/tensor/sym_nodes.h"
#include "bellows/torch/tensor/tensor.h"
#include "bellows/torch/tensor/thread_state.h"

namespace bellows {
namespace {

using c10::IValue;

bool is_count(const IValue& value) {
  return value.isSymInt() && is_own_node(value.toSymInt().toSymNodeImplUnowned());
}

bool is_list_with_count(const IValue& value) {
  return value.isList() && std::ranges::any_of(value.toListRef(), is_count);
}

void force_size_lists(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const ArrayRef<IValue> arguments = arguments_of(op, *stack);
  const c10::DispatchKeySet below =
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kCountKey);
  if (std::ranges::none_of(arguments, is_list_with_count)) return op.redispatchBoxed(below, stack);
  // The tracer refuses symbols too, but only after it has begun to record the operator.
  if (std::ranges::any_of(arguments, is_for_device) && !is_jit_tracing()) {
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

bool needs_replay(ArrayRef<IValue> arguments) {
  if (!arguments.front().isTensor() || !is_for_device(arguments.front())) return false;
  const at::Tensor& self = arguments.front().toTensor();
  return symbolic_geometry(impl_of(self)) ||
         (self.is_view() && symbolic_geometry(impl_of(self._base()))) ||
         std::ranges::any_of(arguments, is_count) ||
         std::ranges::any_of(arguments, is_list_with_count);
}

void make_view(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  std::optional<ViewReplay> replay;
  if (needs_replay(arguments_of(op, *stack))) replay.emplace(true);
  force_size_lists(op, keys, stack);
}

bool is_differentiable_view(const c10::OperatorHandle& op) {
  const auto& results = op.schema().returns();
  return op.hasKernelForDispatchKey(c10::DispatchKey::ADInplaceOrView) && !results.empty() &&
         results[0].alias_info() && !results[0].alias_info()->isWrite() &&
         op.schema().name() != "aten::detach";
}

bool is_size_list(const c10::Argument& argument) {
  c10::TypePtr type = argument.real_type();
  if (const auto* optional = type->castRaw<c10::OptionalType>()) type = optional->getElementType();
  const auto* list = type->castRaw<c10::ListType>();
  return list && list->getElementType()->kind() == c10::SymIntType::Kind;
}

}  // namespace

void register_count_hook() {
  register_default_kernel(kCountKey, c10::KernelFunction::makeFallthrough());
  for_each_operator([](const c10::OperatorHandle& op) {
    if (is_differentiable_view(op)) {
      register_kernel(op.operator_name(), kCountKey,
                      c10::KernelFunction::makeFromBoxedFunction<make_view>());
    } else if (std::ranges::any_of(op.schema().arguments(), is_size_list)) {
      register_kernel(op.operator_name(), kCountKey,
                      c10::KernelFunction::makeFromBoxedFunction<force_size_lists>());
    }
  });
}

}  // namespace bellows
