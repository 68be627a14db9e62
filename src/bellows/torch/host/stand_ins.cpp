#include "bellows/torch/host/stand_ins.h"

#include <string_view>

#include "bellows/torch/host/fallback.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/boxed.h"

namespace bellows {
namespace {

using c10::DispatchKey;

// They write what their schemas do not admit, or return the addresses of packed weights.
void refuse(const c10::OperatorHandle& op, Stack* /*stack*/) {
  TORCH_CHECK_NOT_IMPLEMENTED(false, op.schema().name(), " takes tensors on the CPU, not on ",
                              the_device());
}

// All tensors after the first describe a view of it.
void with_geometry_on_host(const c10::OperatorHandle& op, Stack* stack) {
  for (c10::IValue& argument : arguments_of(op, *stack).drop_front()) {
    argument = argument.toTensor().cpu();
  }
  op.callBoxedForDispatchKey(DispatchKey::CompositeImplicitAutograd, *stack);
}

// None of those that fall back has a gradient.
BoxedFunction stand_in_for_composite(std::string_view name) {
  if (name.starts_with("aten::fbgemm_") || name.starts_with("aten::_wrapped_") ||
      name == "aten::_saturate_weight_to_fp16") {
    return refuse;
  }
  if (name.starts_with("aten::_sobol_engine_") || name == "aten::choose_qparams_optimized" ||
      name == "aten::_rowwise_prune") {
    return run_fallback;
  }
  if (name == "aten::_reshape_from_tensor") return with_geometry_on_host;
  return nullptr;
}

class StandIn final : public c10::OperatorKernel {
 public:
  explicit StandIn(BoxedFunction function) : function_(function) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, Stack* stack) {
    function_(op, stack);
  }

 private:
  BoxedFunction function_;
};

void register_stand_in(const c10::OperatorName& name, DispatchKey key, BoxedFunction function) {
  register_kernel(name, key,
                  c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<StandIn>(function)));
}

}  // namespace

void register_stand_ins() {
  for_each_operator([](const c10::OperatorHandle& op) {
    const BoxedFunction stand_in = stand_in_for_composite(op.schema().name());
    if (!stand_in || !op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd)) return;
    register_stand_in(op.operator_name(), DispatchKey::AutogradPrivateUse1, stand_in);
    register_stand_in(op.operator_name(), DispatchKey::PrivateUse1, stand_in);
  });
}

}  // namespace bellows
