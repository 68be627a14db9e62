// The two operators that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` call in eval mode
// without gradients. Their results differ from those of training: any number other than 0 in a mask
// hides its key, and a query that sees no key gives NaN.

#include <ATen/NestedTensorImpl.h>
#include <ATen/ops/_native_multi_head_attention.h>
#include <ATen/ops/_nested_from_padded.h>
#include <ATen/ops/_scaled_dot_product_fused_attention_overrideable.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/where.h>

#include <array>
#include <cmath>

#include "bellows/torch/composites/families.h"
#include "bellows/torch/composites/partial_kernel.h"
#include "bellows/torch/host/nested.h"
#include "bellows/torch/ops/formulas.h"

namespace bellows {
namespace {

using at::Tensor;
using at::native::get_nested_sizes;
using c10::IValue;

enum MaskType : uint8_t { kPerPair, kPerKey, kPerScore };

/// The arguments of `_native_multi_head_attention`, in their order.
struct AttentionCall {
  explicit AttentionCall(ArrayRef<IValue> given)
      : inputs{given[0].toTensor(), given[1].toTensor(), given[2].toTensor()},
        width(given[3].toInt()),
        heads(given[4].toInt()),
        in_weight(given[5].toTensor()),
        in_bias(given[6].toTensor()),
        out_weight(given[7].toTensor()),
        out_bias(given[8].toTensor()),
        mask(given[9].toOptional<Tensor>().value_or(Tensor())),
        needs_weights(given[10].toBool()),
        averages_weights(given[11].toBool()),
        mask_type(given[12].toOptional<int64_t>()) {}

  std::array<Tensor, 3> inputs;
  int64_t width;
  int64_t heads;
  Tensor in_weight;
  Tensor in_bias;
  Tensor out_weight;
  Tensor out_bias;
  Tensor mask;
  bool needs_weights;
  bool averages_weights;
  std::optional<int64_t> mask_type;
};

bool has_sizes(const Tensor& tensor, c10::SymIntArrayRef sizes) {
  return !tensor.is_nested() && std::ranges::equal(tensor.sym_sizes(), sizes);
}

bool is_regular(const AttentionCall& call) {
  const Tensor& query = call.inputs[0];
  const auto fits = [&](const Tensor& tensor, c10::SymIntArrayRef sizes) {
    return tensor.dtype() == query.dtype() && has_sizes(tensor, sizes);
  };
  const auto is_like_query = [&](const Tensor& x) {
    if (!query.is_nested()) return fits(x, {query.sym_size(0), query.sym_size(1), call.width});
    return is_strided_nested(x) && x.dtype() == query.dtype() && x.is_contiguous() &&
           x.numel() > 0 && at::native::get_nested_tensor_impl(x)->opt_size(2) == call.width &&
           get_nested_sizes(x).equal(get_nested_sizes(query));
  };
  return query.dim() == 3 && query.is_floating_point() && call.width > 0 && call.heads > 0 &&
         call.width % call.heads == 0 && std::ranges::all_of(call.inputs, is_like_query) &&
         fits(call.in_weight, {3 * call.width, call.width}) &&
         fits(call.in_bias, {3 * call.width}) && fits(call.out_weight, {call.width, call.width}) &&
         fits(call.out_bias, {call.width}) && !(query.is_nested() && call.mask.defined());
}

// True for the scores that are left out, in a shape that broadcasts to theirs. Undefined if the
// mask does not fit.
Tensor hidden_scores(const AttentionCall& call) {
  const c10::SymInt batch = call.inputs[0].sym_size(0);
  const c10::SymInt length = call.inputs[0].sym_size(1);
  const Tensor hidden = call.mask.to(c10::kBool);
  if (has_sizes(hidden, {batch, call.heads, length, length})) return hidden;
  if (call.mask_type == kPerKey && has_sizes(hidden, {batch, length})) {
    return hidden.unsqueeze(1).unsqueeze(1);
  }
  return call.mask_type == kPerPair && has_sizes(hidden, {length, length}) ? hidden : Tensor();
}

// The query, key and value, each as [batch, heads, tokens, depth].
std::vector<Tensor> project(const AttentionCall& call) {
  const auto& [query, key, value] = call.inputs;
  const auto affine = [](const Tensor& x, const Tensor& weight, const Tensor& bias) {
    return at::linear(x.is_nested() ? x.to_padded_tensor(0) : x, weight).add(bias);
  };
  std::vector<Tensor> projected;
  if (query.is_same(key) && key.is_same(value)) {
    projected = affine(query, call.in_weight, call.in_bias).chunk(3, -1);
  } else {
    for (int i = 0; i < 3; ++i) {
      const auto third = [&](const Tensor& x) { return x.narrow(0, i * call.width, call.width); };
      projected.push_back(affine(call.inputs[i], third(call.in_weight), third(call.in_bias)));
    }
  }
  for (Tensor& x : projected) {
    x = x.unflatten(-1, {call.heads, call.width / call.heads}).transpose(1, 2);
  }
  return projected;
}

// Gives the attended values, and the weights unless it could do without them.
std::pair<Tensor, Tensor> attend(const std::vector<Tensor>& projected, const Tensor& hidden,
                                 bool needs_weights) {
  const Tensor& query = projected[0];
  const Tensor& key = projected[1];
  const Tensor& value = projected[2];
  const auto number = [&](double x) { return at::scalar_tensor(x, query.options()); };
  // Eager rounds the scale, the scores and the weights to a narrow dtype. Fusing would not.
  if (needs_weights || query.scalar_type() != c10::kFloat) {
    const Tensor scale = number(1 / std::sqrt(static_cast<double>(query.size(3))));
    Tensor scores = query.mul(scale).matmul(key.mT());
    if (hidden.defined()) scores = scores.masked_fill(hidden, -kInfinity);
    const Tensor weights = scores.softmax(-1);
    return {weights.matmul(value), weights};
  }
  std::optional<Tensor> bias;
  if (hidden.defined()) bias = at::where(hidden, number(-kInfinity), number(0));
  Tensor attended =
      std::get<0>(at::_scaled_dot_product_fused_attention_overrideable(query, key, value, bias));
  if (hidden.defined()) attended = attended.masked_fill(hidden.all(-1, true), std::nan(""));
  return {attended, Tensor()};
}

std::optional<Stack> multi_head_attention(ArrayRef<IValue> arguments) {
  const AttentionCall call(arguments);
  if (!is_regular(call)) return std::nullopt;
  const Tensor& query = call.inputs[0];
  if (surely(query.sym_numel().sym_eq(0))) return Stack{at::empty_like(query), Tensor()};
  Tensor hidden;
  if (call.mask.defined()) {
    hidden = hidden_scores(call);
    if (!hidden.defined()) return std::nullopt;
  }
  const std::vector<Tensor> projected = project(call);
  if (query.is_nested()) {
    const Tensor lengths = get_nested_sizes(query).select(1, 0).to(query.device());
    hidden = at::arange(projected[0].size(2), lengths.options()).ge(lengths.view({-1, 1, 1, 1}));
  }
  auto [attended, weights] = attend(projected, hidden, call.needs_weights);
  Tensor result =
      at::linear(attended.transpose(1, 2).contiguous().flatten(2), call.out_weight, call.out_bias);
  if (query.is_nested()) result = at::_nested_from_padded(result, get_nested_sizes(query));
  if (!call.needs_weights) return Stack{result, Tensor()};
  if (query.is_nested()) weights = weights.masked_fill(hidden.mT(), 0);
  return Stack{result, call.averages_weights ? weights.sum(1).div(call.heads) : weights};
}

// Autocast is still on here, and casts the same parts as it does on the CPU.
Tensor encoder_layer(const Tensor& source, int64_t width, int64_t heads, const Tensor& in_weight,
                     const Tensor& in_bias, const Tensor& out_weight, const Tensor& out_bias,
                     bool uses_gelu, bool norm_first, double eps, const Tensor& norm1_weight,
                     const Tensor& norm1_bias, const Tensor& norm2_weight, const Tensor& norm2_bias,
                     const Tensor& up_weight, const Tensor& up_bias, const Tensor& down_weight,
                     const Tensor& down_bias, const std::optional<Tensor>& mask,
                     std::optional<int64_t> mask_type) {
  if (surely(source.sym_numel().sym_eq(0))) return source.clone();
  const auto attention = [&](const Tensor& x) {
    return std::get<0>(at::_native_multi_head_attention(x, x, x, width, heads, in_weight, in_bias,
                                                        out_weight, out_bias, mask, false, true,
                                                        mask_type));
  };
  const auto feed_forward = [&](const Tensor& x) {
    const Tensor wide = at::linear(x, up_weight, up_bias);
    return at::linear(uses_gelu ? at::gelu(wide) : wide.relu(), down_weight, down_bias);
  };
  // The sum is in place, so it has the dtype of the block's result.
  const auto residual = [&](const auto& block, const Tensor& x, const Tensor& weight,
                            const Tensor& bias) -> Tensor {
    const auto norm = [&](const Tensor& y) {
      return at::layer_norm(y, {width}, weight, bias, eps);
    };
    return norm_first ? block(norm(x)).add_(x) : norm(block(x).add_(x));
  };
  const Tensor attended = residual(attention, source, norm1_weight, norm1_bias);
  return residual(feed_forward, attended, norm2_weight, norm2_bias);
}

}  // namespace

void register_encoder_composites() {
  for (const c10::DispatchKey key :
       {c10::DispatchKey::PrivateUse1, c10::DispatchKey::NestedTensorPrivateUse1}) {
    auto& library = *new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
    library.impl("_native_multi_head_attention",
                 torch::CppFunction::makeFromBoxedFunction<partial_kernel<multi_head_attention>>());
    library.impl("_transformer_encoder_layer_fwd", TORCH_FN(encoder_layer));
  }
}

}  // namespace bellows
