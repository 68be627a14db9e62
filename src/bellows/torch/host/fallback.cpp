#include "bellows/torch/host/fallback.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <chrono>
#include <unordered_map>

#include "bellows/runtime/runtime.h"
#include "bellows/torch/device/generator.h"
#include "bellows/torch/host/fallback_reason.h"
#include "bellows/torch/host/host_tensors.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/boxed.h"
#include "bellows/torch/tensor/tensor.h"
#include "bellows/torch/tensor/thread_state.h"

namespace bellows {
namespace {

using c10::IValue;

void for_each_tensor(const IValue& value, FunctionRef<void(const at::Tensor&)> visit) {
  if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
  if (!value.isList()) return;
  for (const IValue& element : value.toListRef()) for_each_tensor(element, visit);
}

IValue plain_number(const IValue& value) {
  if (value.isSymInt()) return value.toSymInt().guard_int(__FILE__, __LINE__);
  if (value.isSymFloat()) return value.toSymFloat().guard_float(__FILE__, __LINE__);
  return value.isSymBool() ? value.toSymBool().guard_bool(__FILE__, __LINE__) : value;
}

bool is_written(const c10::FunctionSchema& schema, const c10::Argument& argument) {
  if (argument.alias_info()) return argument.alias_info()->isWrite();
  // These update their running statistics without saying so.
  return argument.name().starts_with("running_") &&
         schema.name().find("batch_norm") != std::string::npos;
}

// Eager keeps these on the CPU, whatever the device.
bool stays_on_host(const c10::FunctionSchema& schema, size_t result) {
  return schema.name() == "aten::_pack_padded_sequence" && result == 1;
}

bool is_generator(const c10::Argument& argument) {
  const auto* optional = argument.type()->castRaw<c10::OptionalType>();
  return (optional ? optional->getElementType() : argument.type())->kind() ==
         c10::GeneratorType::Kind;
}

IValue host_generator(const IValue& given) {
  const auto* generator =
      given.isGenerator() ? given.toGenerator().unsafeGetGeneratorImpl() : nullptr;
  if (generator && generator->device().type() != kDeviceType) return given;
  return at::detail::createCPUGenerator(with_graph([&] { return draw_seed(generator); }));
}

// Integers on the CPU may be indices or lengths. Floats there, and any `out=` tensor, were not
// moved.
void check_device(const c10::FunctionSchema& schema, const at::Tensor& tensor, bool is_out) {
  const bool is_data =
      is_out || (tensor.dim() > 0 && (tensor.is_floating_point() || tensor.is_complex()));
  TORCH_CHECK(!is_data || !schema.name().starts_with("aten::"),
              "Expected all tensors to be on the same device, but found at least two devices, ",
              the_device(), " and ", tensor.device(), "! (in ", schema.name(), ")");
}

c10::Device host_device(c10::Device given) {
  TORCH_CHECK(given.index() <= 0, "there is no device ", given, ", only ", the_device());
  return c10::kCPU;
}

}  // namespace

void forbid_fallback_if_strict(const std::string& cause) {
  with_graph(
      [&] { runtime().events.forbid_if_strict("the fallback to the CPU kernel of " + cause); });
}

void run_as_fallback(const std::string& cause, FunctionRef<void()> kernel) {
  const auto start = std::chrono::steady_clock::now();
  kernel();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  with_graph([&] { runtime().events.record(EventKind::Fallback, cause, elapsed.count()); });
}

void force_numbers(std::vector<IValue>& stack, size_t count) {
  for (auto value = stack.end() - static_cast<ptrdiff_t>(count); value != stack.end(); ++value) {
    if (!value->isList()) {
      if (!value->isTensor()) *value = plain_number(*value);
    } else if (std::ranges::any_of(value->toListRef(), &IValue::isSymInt)) {
      // The list's own type must change too.
      c10::List<int64_t> numbers;
      for (const IValue& number : value->toListRef())
        numbers.push_back(plain_number(number).toInt());
      *value = std::move(numbers);
    }
  }
}

namespace {

void fall_back(const c10::OperatorHandle& op, std::vector<IValue>* stack, const Declined* why) {
  const c10::FunctionSchema& schema = op.schema();
  const size_t count = schema.arguments().size();
  const size_t first = stack->size() - count;
  const std::string cause = c10::toString(op.operator_name()) + ": " +
                            fallback_reason(schema, stack->data() + first, why);
  const auto is_ours = [](const at::Tensor& tensor) {
    return is_on_device(*tensor.unsafeGetTensorImpl());
  };

  HostTensors tensors;
  for (size_t i = 0; i < count; ++i) {
    for_each_tensor((*stack)[first + i], [&](const at::Tensor& tensor) {
      is_ours(tensor) ? tensors.add(tensor, is_written(schema, schema.arguments()[i]))
                      : check_device(schema, tensor, schema.arguments()[i].is_out());
    });
  }
  forbid_fallback_if_strict(cause);
  tensors.compute("an operator fell back: " + cause);
  force_numbers(*stack, count);

  // Each tensor of the device, beside the one that stands in for it.
  std::vector<std::pair<at::Tensor, at::Tensor>> written;
  // A tensor that is passed twice stays one tensor: eager's checks for overlap compare identities.
  std::unordered_map<const c10::TensorImpl*, at::Tensor> stand_ins;
  for (size_t i = 0; i < count; ++i) {
    const c10::Argument& argument = schema.arguments()[i];
    IValue& value = (*stack)[first + i];
    if (is_generator(argument)) value = host_generator(value);
    value = mapped(value, [&](const IValue& element) -> IValue {
      if (element.isDevice() && element.toDevice().type() == kDeviceType)
        return host_device(element.toDevice());
      if (!element.isTensor() || !element.toTensor().defined() || !is_ours(element.toTensor()))
        return element;
      at::Tensor& host = stand_ins[element.unsafeToTensorImpl()];
      if (!host.defined()) host = tensors.on_host(element.toTensor());
      // Some kernels leave out what only their gradient needs, unless an operand wants one.
      if (element.toTensor().requires_grad()) host.set_requires_grad(true);
      if (is_written(schema, argument)) written.emplace_back(element.toTensor(), host);
      return host;
    });
  }
  stand_ins.clear();
  run_as_fallback(cause, [&] {
    const c10::impl::ExcludeDispatchKeyGuard below_autograd(
        c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset);
    op.callBoxed(stack);
  });

  for (const auto& [tensor, host] : written) tensors.write_back(tensor, host);
  for (size_t i = 0; first + i < stack->size(); ++i) {
    IValue& result = (*stack)[first + i];
    const auto move_over = [&](at::Tensor host) -> IValue {
      const auto original = std::ranges::find_if(
          written, [&](const auto& pair) { return pair.second.is_same(host); });
      if (original != written.end()) return original->first;
      const bool is_argument =
          schema.returns()[i].alias_info() && schema.returns()[i].alias_info()->isWrite();
      if (!host.defined() || !host.is_cpu() || is_argument || stays_on_host(schema, i)) return host;
      return tensors.on_device(std::move(host));
    };
    if (result.isTensor()) {
      at::Tensor host = std::move(result).toTensor();
      result = move_over(std::move(host));
    } else {
      result = mapped(result, [&](const IValue& element) {
        return element.isTensor() ? move_over(element.toTensor()) : element;
      });
    }
  }
}

}  // namespace

void run_fallback(const c10::OperatorHandle& op, std::vector<IValue>* stack) {
  fall_back(op, stack, nullptr);
}

void run_declined(const c10::OperatorHandle& op, std::vector<IValue>* stack, const Declined& why) {
  fall_back(op, stack, &why);
}

}  // namespace bellows
