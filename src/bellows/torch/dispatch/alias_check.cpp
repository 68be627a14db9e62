#include "bellows/torch/dispatch/alias_check.h"

#include "bellows/runtime/runtime.h"
#include "bellows/torch/tensor/boxed.h"
#include "bellows/torch/tensor/tensor.h"
#include "bellows/torch/tensor/thread_state.h"

namespace bellows {
namespace {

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

// Composites such as `reshape` and `to` may or may not alias, and a few others alias in secret.
bool is_exempt(const c10::OperatorHandle& op) {
  const std::string& name = op.schema().name();
  return op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) ||
         name.find("unsafe_") != std::string::npos || name == "aten::lift" ||
         name.starts_with("c10d::") || name == "fsdp::all_gather_copy_in" ||
         name == "_c10d_functional::wait_tensor" || op.schema().returns().empty();
}

void check_aliases(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                   std::vector<c10::IValue>* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const size_t first = stack->size() - schema.arguments().size();
  std::vector<std::vector<at::Tensor>> arguments;
  for (size_t i = first; i < stack->size(); ++i) arguments.push_back(tensors_in((*stack)[i]));
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kAliasCheckKey),
                     stack);
  // Only an exempt operator that was defined after the import gets this far.
  if (is_exempt(op)) return;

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

}  // namespace

void register_alias_check() {
  if (!runtime().options.check) return;
  register_default_kernel(kAliasCheckKey,
                          c10::KernelFunction::makeFromBoxedFunction<check_aliases>());
  for_each_operator([](const c10::OperatorHandle& op) {
    if (is_exempt(op))
      register_kernel(op.operator_name(), kAliasCheckKey, c10::KernelFunction::makeFallthrough());
  });
  c10::impl::tls_set_dispatch_key_included(kAliasCheckKey, true);
}

}  // namespace bellows
