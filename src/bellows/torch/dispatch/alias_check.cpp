#include "bellows/torch/dispatch/alias_check.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include "bellows/support/options.h"
#include "bellows/torch/tensor/tensor.h"

namespace bellows {
namespace {

// A key that PyTorch sets aside for a mode of this kind. It lies above autograd and every kernel.
constexpr c10::DispatchKey kCheckKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

std::vector<at::Tensor> tensors_in(const c10::IValue& value) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& element :
       value.isList() ? value.toListRef() : c10::ArrayRef<c10::IValue>(value)) {
    if (!element.isTensor() || !element.toTensor().defined()) continue;
    // A subclass that wraps other tensors has no storage of its own to compare.
    const at::Tensor& tensor = element.toTensor();
    const bool is_wrapper = tensor.key_set().has(c10::DispatchKey::Python) || tensor.is_nested();
    if (is_on_device(*tensor.unsafeGetTensorImpl()) && tensor.has_storage() && !is_wrapper)
      tensors.push_back(tensor);
  }
  return tensors;
}

bool is_declared_alias(const c10::Argument& result, const c10::Argument& argument) {
  if (!result.alias_info() || !argument.alias_info()) return false;
  return argument.alias_info()->isWildcardAfter() ||
         result.alias_info()->beforeSets() == argument.alias_info()->beforeSets();
}

void check_aliases(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                   std::vector<c10::IValue>* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const size_t first = stack->size() - schema.arguments().size();
  std::vector<std::vector<at::Tensor>> arguments;
  for (size_t i = first; i < stack->size(); ++i) arguments.push_back(tensors_in((*stack)[i]));
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kCheckKey), stack);

  for (size_t r = 0; r < schema.returns().size(); ++r) {
    const c10::Argument& result = schema.returns()[r];
    for (const at::Tensor& returned : tensors_in((*stack)[first + r])) {
      for (size_t a = 0; a < arguments.size(); ++a) {
        const c10::Argument& argument = schema.arguments()[a];
        if (arguments[a].empty()) continue;
        const bool shares = std::ranges::any_of(
            arguments[a], [&](const auto& x) { return x.is_alias_of(returned); });
        TORCH_CHECK(shares || !is_declared_alias(result, argument), "BELLOWS_CHECK: result ", r,
                    " of ", schema, " must alias '", argument.name(),
                    "', but shares no storage with it");
        TORCH_CHECK(!shares || result.alias_info(), "BELLOWS_CHECK: result ", r, " of ", schema,
                    " must be a new tensor, but aliases '", argument.name(), "'");
      }
    }
  }
}

// Composites such as `reshape` and `to` may or may not alias, and a few operators hide that they
// do.
bool is_exempt(const c10::OperatorHandle& op) {
  const std::string& name = op.schema().name();
  return op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) ||
         name.find("unsafe_") != std::string::npos || name == "aten::lift" ||
         name.starts_with("c10d::") || op.schema().returns().empty();
}

}  // namespace

void register_alias_check() {
  if (!options().check) return;
  auto& dispatcher = c10::Dispatcher::singleton();
  new c10::RegistrationHandleRAII(dispatcher.registerFallback(
      kCheckKey, c10::KernelFunction::makeFromBoxedFunction<check_aliases>(), "Bellows"));
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || !is_exempt(*op)) continue;
    new c10::RegistrationHandleRAII(dispatcher.registerImpl(
        name, kCheckKey, c10::KernelFunction::makeFallthrough(), std::nullopt, nullptr, "Bellows"));
  }
}

void watch_aliases_on_this_thread() {
  if (options().check) c10::impl::tls_set_dispatch_key_included(kCheckKey, true);
}

}  // namespace bellows
