#include "bellows/torch/dispatch/stray_numbers.h"

#include <ATen/ScalarOps.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include "bellows/ir/graph/builder.h"
#include "bellows/torch/host/fallback.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/sym_nodes.h"
#include "bellows/torch/tensor/tensor.h"

namespace bellows {
namespace {

using c10::IValue;
using Stack = std::vector<IValue>;

// A key that PyTorch leaves unused. It lies above autograd and every kernel.
constexpr c10::DispatchKey kGuardKey = c10::DispatchKey::TESTING_ONLY_GenericWrapper;

struct RealNumber final : c10::BackendMeta {
  explicit RealNumber(c10::SymNode node) : node(std::move(node)) {}
  c10::SymNode node;
};

const RealNumber* real_number(const IValue& value) {
  if (!value.isTensor() || !value.unsafeToTensorImpl()->is_wrapped_number()) return nullptr;
  return dynamic_cast<const RealNumber*>(value.unsafeToTensorImpl()->get_backend_meta());
}

at::Tensor on_device(const c10::SymNode& node) {
  return with_graph([&] {
    if (node->is_float()) return new_tensor(to_value(c10::SymFloat(node)));
    if (node->is_int()) return new_tensor(size_value(to_size(c10::SymInt(node))));
    return new_tensor(cast(size_value(to_size(c10::SymBool(node))), DType::Bool));
  });
}

at::Tensor on_host(const c10::SymNode& node) {
  if (node->is_float()) return c10::scalar_to_tensor(node->guard_float(__FILE__, __LINE__));
  return c10::scalar_to_tensor(node->is_int() ? c10::Scalar(node->int_())
                                              : c10::Scalar(node->bool_()));
}

bool is_for_device(const IValue& value) {
  if (value.isDevice()) return value.toDevice().type() == kDeviceType;
  return value.isTensor() && is_on_device(*value.unsafeToTensorImpl());
}

bool has_own_symbol(const IValue& value) {
  return value.isList() && std::ranges::any_of(value.toListRef(), [](const IValue& element) {
           return element.isSymInt() && is_own_node(element.toSymInt().toSymNodeImplUnowned());
         });
}

void guard_size_lists(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const size_t count = op.schema().arguments().size();
  const ArrayRef<IValue> arguments = ArrayRef<IValue>(*stack).take_back(count);
  const c10::DispatchKeySet below =
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kGuardKey);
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
  force_numbers(*stack, count);
  op.redispatchBoxed(below, stack);
}

bool is_size_list(const c10::Argument& argument) {
  c10::TypePtr type = argument.real_type();
  if (const auto* optional = type->castRaw<c10::OptionalType>()) type = optional->getElementType();
  const auto* list = type->castRaw<c10::ListType>();
  return list && list->getElementType()->kind() == c10::SymIntType::Kind;
}

}  // namespace

void mark_placeholder(const at::TensorBase& placeholder, c10::SymNode number) {
  placeholder.unsafeGetTensorImpl()->set_backend_meta(
      c10::make_intrusive<RealNumber>(std::move(number)));
  placeholder.unsafeGetTensorImpl()->_change_backend_component_keys(the_device());
}

bool resolve_placeholders(const c10::OperatorHandle& op, Stack* stack) {
  const auto first = stack->end() - static_cast<ptrdiff_t>(op.schema().arguments().size());
  if (std::none_of(first, stack->end(), real_number)) return false;
  const bool stays = std::any_of(first, stack->end(), is_for_device);
  for (auto value = first; value != stack->end(); ++value) {
    const RealNumber* number = real_number(*value);
    if (!number) continue;
    const at::Tensor tensor = stays ? on_device(number->node) : on_host(number->node);
    tensor.unsafeGetTensorImpl()->set_wrapped_number(true);
    *value = tensor;
  }
  if (stays) return false;
  const c10::impl::ExcludeDispatchKeyGuard below_autograd(
      c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  op.callBoxed(stack);
  return true;
}

void register_size_list_guard() {
  auto& dispatcher = c10::Dispatcher::singleton();
  new c10::RegistrationHandleRAII(
      dispatcher.registerFallback(kGuardKey, c10::KernelFunction::makeFallthrough(), "Bellows"));
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || std::ranges::none_of(op->schema().arguments(), is_size_list)) continue;
    new c10::RegistrationHandleRAII(dispatcher.registerImpl(
        name, kGuardKey, c10::KernelFunction::makeFromBoxedFunction<guard_size_lists>(),
        std::nullopt, nullptr, "Bellows"));
  }
}

void guard_size_lists_on_this_thread() {
  c10::impl::tls_set_dispatch_key_included(kGuardKey, true);
}

}  // namespace bellows
