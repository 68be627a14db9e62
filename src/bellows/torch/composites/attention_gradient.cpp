// The fused attention's gradient, where that must have a gradient itself.

#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_safe_softmax.h>
#include <ATen/ops/ones.h>

#include <limits>

#include "bellows/torch/composites/attention.h"
#include "bellows/torch/composites/broadcasting.h"
#include "bellows/torch/composites/families.h"
#include "bellows/torch/ops/random.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/boxed.h"

namespace bellows {
namespace {

using at::Tensor;

struct GradientCall {
  GradientCall(const c10::FunctionSchema& schema, ArrayRef<c10::IValue> arguments) {
    const auto named = [&](std::string_view name) -> const c10::IValue& {
      return arguments[schema.argumentIndexWithName(name).value_or(0)];
    };
    gradient = named("grad_out").toTensor();
    query = named("query").toTensor();
    key = named("key").toTensor();
    value = named("value").toTensor();
    bias = named("attn_bias").toTensor();
    seed = named("philox_seed").toTensor();
    rate = named("dropout_p").toDouble();
    causal = named("is_causal").toBool();
    scale = named("scale").toOptional<double>();
  }

  Tensor gradient, query, key, value, bias, seed;
  double rate = 0;
  bool causal = false;
  std::optional<double> scale;
};

// What the fused kernel multiplied each weight by, as Prim::Attention defines it.
Tensor dropout_factors(const Tensor& weights, const Tensor& seed, double rate) {
  const Shape shape = shape_of(weights);
  const Tensor draws = with_graph(
      [&] { return new_tensor(uniform_values(shape, read(impl_of(seed)), DType::F32)); });
  return draws.ge(rate).to(c10::kFloat) / (1 - rate);
}

std::array<Tensor, 3> gradients_by_formula(const GradientCall& call) {
  const Tensor query = call.query.to(c10::kFloat);
  const Tensor key = call.key.to(c10::kFloat);
  const Tensor gradient = call.gradient.to(c10::kFloat);
  const double scale = call.scale ? *call.scale : 1 / std::sqrt(query.size(3));
  Tensor scores = query.matmul(key.mT()) * scale;
  if (call.bias.defined()) scores = scores + call.bias;
  if (call.causal) {
    const Tensor all =
        at::ones_symint(scores.sym_sizes().slice(2), scores.options().dtype(c10::kBool));
    scores = scores.masked_fill(all.triu(1), -std::numeric_limits<double>::infinity());
  }
  const Tensor weights = at::_safe_softmax(scores, -1);
  const Tensor factors = call.rate > 0 ? dropout_factors(weights, call.seed, call.rate) : Tensor();
  const auto dropped = [&](const Tensor& x) { return factors.defined() ? x * factors : x; };
  const Tensor of_weights = dropped(gradient.matmul(call.value.to(c10::kFloat).mT()));
  const Tensor of_scores = weights * (of_weights - (of_weights * weights).sum(-1, true)) * scale;
  const c10::ScalarType type = call.query.scalar_type();
  return {of_scores.matmul(key).to(type), of_scores.mT().matmul(query).to(type),
          dropped(weights).mT().matmul(gradient).to(type)};
}

void attention_gradient(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const auto arguments = arguments_of(op, *stack);
  if (c10::GradMode::is_enabled() || has_tangent(arguments[0].toTensor())) {
    const GradientCall call(op.schema(), arguments);
    if (!surely(is_fused_in_eager(call.query, call.key, call.value, call.bias, call.rate, false))) {
      const c10::impl::ExcludeDispatchKeyGuard in_float32(c10::autocast_dispatch_keyset);
      const auto [of_query, of_key, of_value] = gradients_by_formula(call);
      torch::jit::drop(*stack, arguments.size());
      return torch::jit::push(*stack, of_query, of_key, of_value, Tensor());
    }
  }
  // The key of another back end leads to the stock autograd kernel, which goes on below autograd.
  static const auto stock = op.getComputedKernelForDispatchKey(c10::DispatchKey::AutogradCPU);
  stock.callBoxed(op, keys, stack);
}

}  // namespace

void register_attention_gradient(torch::Library& library) {
  library.impl("_scaled_dot_product_fused_attention_overrideable_backward",
               torch::CppFunction::makeFromBoxedFunction<attention_gradient>());
}

}  // namespace bellows
