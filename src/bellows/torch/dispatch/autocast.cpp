#include "bellows/torch/dispatch/autocast.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include "bellows/support/containers.h"
#include "bellows/torch/dispatch/cast_lists.h"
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
  explicit CastingKernel(CastPolicy policy) : policy_(policy) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/,
                  std::vector<IValue>* stack) const {
    const c10::impl::ExcludeDispatchKeyGuard no_second_cast(kAutocastKey);
    const auto arguments = arguments_of(op, *stack);
    const bool is_wide =
        policy_ == CastPolicy::Float ||
        (policy_ == CastPolicy::Widest && std::ranges::any_of(arguments, holds_float32)) ||
        (policy_ == CastPolicy::LikeFirst && holds_float32(arguments.front()));
    const auto type = is_wide ? c10::kFloat : at::autocast::get_autocast_dtype(kDeviceType);
    for (IValue& value : arguments) value = cast_to(type, value);
    op.callBoxed(stack);
  }

 private:
  CastPolicy policy_;
};

// Runs in float32. Narrow running statistics are updated in copies, which must be written back.
void cast_for_batch_norm(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  constexpr size_t kMean = 3, kVariance = 4, kIsTraining = 5;
  const auto arguments = arguments_of(op, *stack);
  std::vector<std::pair<at::Tensor, at::Tensor>> copies;
  for (const size_t place : {kMean, kVariance}) {
    if (!arguments[place].isTensor() || !arguments[kIsTraining].toBool()) continue;
    const at::Tensor given = arguments[place].toTensor();
    arguments[place] = cast_to(c10::kFloat, given);
    const at::Tensor& copy = arguments[place].toTensor();
    if (!copy.is_same(given)) copies.emplace_back(given, copy);
  }
  const CastingKernel in_float32(CastPolicy::Float);
  in_float32(op, keys, stack);
  for (const auto& [given, copy] : copies) given.copy_(copy);
}

c10::KernelFunction autocast_kernel(const c10::OperatorHandle& op,
                                    std::optional<CastPolicy> policy) {
  if (!policy) return c10::KernelFunction::makeFallthrough();
  if (op.schema().name() == "aten::batch_norm") {
    return c10::KernelFunction::makeFromBoxedFunction<cast_for_batch_norm>();
  }
  return c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<CastingKernel>(*policy));
}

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
  CastingKernel in_float32(CastPolicy::Float);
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
  const bool is_xla = c10::get_privateuse1_backend() == "xla";
  for_each_operator([is_xla](const c10::OperatorHandle& op) {
    if (!op.schema().name().starts_with("aten::")) return;
    const std::optional<CastPolicy> policy = is_xla ? xla_cast_policy(op) : cpu_cast_policy(op);
    register_kernel(op.operator_name(), kAutocastKey, autocast_kernel(op, policy));
  });
  register_default_kernel(kAutocastKey,
                          c10::KernelFunction::makeFromBoxedFunction<cast_for_other_library>());
}

}  // namespace bellows
