#include "bellows/torch/dispatch/autocast.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include "bellows/support/containers.h"
#include "bellows/torch/host/fallback.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/boxed.h"

// From ATen/autocast_mode.h, which includes the declaration of every operator.
namespace at::autocast {
TORCH_API ScalarType get_autocast_dtype(DeviceType device_type);
TORCH_API void set_autocast_dtype(DeviceType device_type, ScalarType dtype);
TORCH_API Tensor cached_cast(ScalarType to_type, const Tensor& arg, DeviceType device_type);
}  // namespace at::autocast

namespace bellows {
namespace {

using c10::IValue;

constexpr c10::DispatchKey kAutocastKey = c10::DispatchKey::AutocastPrivateUse1;

enum class Policy : uint8_t { Narrow, Float, Widest };

// The dispatcher tells which operators the CPU casts, but not to what.
Policy policy_of(const c10::OperatorHandle& op) {
  constexpr std::string_view kNarrow[] = {"_addmm_activation",
                                          "_convolution",
                                          "_native_multi_head_attention",
                                          "addbmm",
                                          "addmm",
                                          "baddbmm",
                                          "bmm",
                                          "conv1d",
                                          "conv2d",
                                          "conv3d",
                                          "conv_tbc",
                                          "conv_transpose1d",
                                          "conv_transpose2d",
                                          "conv_transpose3d",
                                          "linalg_vecdot",
                                          "linear",
                                          "lstm",
                                          "matmul",
                                          "mkldnn_rnn_layer",
                                          "mm",
                                          "prelu",
                                          "scaled_dot_product_attention"};
  constexpr std::string_view kWidest[] = {"_thnn_fused_gru_cell", "_thnn_fused_lstm_cell", "cat",
                                          "index_copy", "stack"};
  const std::string name = op.schema().name().substr(op.schema().name().rfind(':') + 1);
  if (llvm::is_contained(kNarrow, name)) return Policy::Narrow;
  return llvm::is_contained(kWidest, name) ? Policy::Widest : Policy::Float;
}

// The CPU reaches recurrent layers through other operators than the device does.
bool is_cast(const c10::OperatorHandle& op) {
  constexpr std::string_view kRecurrent[] = {"aten::lstm", "aten::_thnn_fused_gru_cell",
                                             "aten::_thnn_fused_lstm_cell"};
  return op.hasKernelForDispatchKey(c10::DispatchKey::AutocastCPU) ||
         llvm::is_contained(kRecurrent, op.schema().name());
}

bool holds_float32(const IValue& value) {
  if (value.isTensorList()) return std::ranges::any_of(value.toListRef(), holds_float32);
  return value.isTensor() && value.toTensor().defined() && value.toTensor().is_privateuseone() &&
         value.toTensor().scalar_type() == c10::kFloat;
}

// Leaves alone what is not a float of at most 32 bits on the device.
IValue cast_to(c10::ScalarType type, const IValue& value) {
  if (value.isTensor()) return at::autocast::cached_cast(type, value.toTensor(), kDeviceType);
  if (!value.isTensorList()) return value;
  c10::List<at::Tensor> list;
  for (const IValue& element : value.toListRef()) list.push_back(cast_to(type, element).toTensor());
  return list;
}

class CastingKernel final : public c10::OperatorKernel {
 public:
  explicit CastingKernel(Policy policy) : policy_(policy) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/,
                  std::vector<IValue>* stack) const {
    const c10::impl::ExcludeDispatchKeyGuard no_second_cast(kAutocastKey);
    const auto arguments = arguments_of(op, *stack);
    const bool is_wide =
        policy_ == Policy::Float ||
        (policy_ == Policy::Widest && std::ranges::any_of(arguments, holds_float32));
    const auto type = is_wide ? c10::kFloat : at::autocast::get_autocast_dtype(kDeviceType);
    for (IValue& value : arguments) value = cast_to(type, value);
    op.callBoxed(stack);
  }

 private:
  Policy policy_;
};

/// Has the CPU cast as the device does, while it lives.
class CpuAutocast {
 public:
  CpuAutocast() : outer_type_(at::autocast::get_autocast_dtype(c10::kCPU)) {
    at::autocast::set_autocast_dtype(c10::kCPU, at::autocast::get_autocast_dtype(kDeviceType));
    c10::impl::tls_set_dispatch_key_excluded(c10::DispatchKey::AutocastCPU, false);
  }
  CpuAutocast(const CpuAutocast&) = delete;
  CpuAutocast& operator=(const CpuAutocast&) = delete;
  ~CpuAutocast() { at::autocast::set_autocast_dtype(c10::kCPU, outer_type_); }

 private:
  c10::impl::ForceDispatchKeyGuard outer_keys_;
  c10::ScalarType outer_type_;
};

IValue moved_to(c10::Device device, const IValue& value) {
  return mapped(value, [&](const IValue& element) -> IValue {
    if (element.isList()) return moved_to(device, element);
    if (!element.isTensor() || !element.toTensor().defined()) return element;
    return element.toTensor().to(device);
  });
}

// A library's rule for the CPU is code that may cast only CPU tensors, so the whole call runs
// there. Autograd sees the moves and the casts.
void cast_on_host(const c10::OperatorHandle& op, Stack* stack) {
  const std::string cause =
      c10::toString(op.operator_name()) + ": its rule for autocast is for CPU tensors";
  forbid_fallback_if_strict(cause);
  const size_t first = stack->size() - op.schema().arguments().size();
  for (IValue& value : arguments_of(op, *stack)) value = moved_to(c10::kCPU, value);
  run_as_fallback(cause, [&] {
    const CpuAutocast casting;
    op.callBoxed(stack);
  });
  for (size_t i = first; i < stack->size(); ++i) (*stack)[i] = moved_to(the_device(), (*stack)[i]);
}

// Other libraries define operators at any time, so what to do with one is decided at the call.
void cast_for_other_library(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const std::string& name = op.schema().name();
  // These are compiled, so their rules are repeated here: float32 inside, and the images' type out.
  CastingKernel in_float32(Policy::Float);
  if (name == "torchvision::nms") return in_float32(op, keys, stack);
  if (name == "torchvision::roi_align") {
    const c10::ScalarType given = arguments_of(op, *stack).front().toTensor().scalar_type();
    in_float32(op, keys, stack);
    stack->back() = stack->back().toTensor().to(given);
    return;
  }
  if (op.hasKernelForDispatchKey(c10::DispatchKey::AutocastCPU) && !op.schema().is_mutable()) {
    return cast_on_host(op, stack);
  }
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kAutocastKey),
                     stack);
}

}  // namespace

void register_autocast() {
  for_each_operator([](const c10::OperatorHandle& op) {
    if (!op.schema().name().starts_with("aten::")) return;
    register_kernel(op.operator_name(), kAutocastKey,
                    is_cast(op) ? c10::KernelFunction::makeFromBoxedFunctor(
                                      std::make_unique<CastingKernel>(policy_of(op)))
                                : c10::KernelFunction::makeFallthrough());
  });
  register_default_kernel(kAutocastKey,
                          c10::KernelFunction::makeFromBoxedFunction<cast_for_other_library>());
}

}  // namespace bellows
