#include "bellows/torch/ops/attention.h"

#include "bellows/torch/ops/places.h"

namespace bellows {
namespace {

struct NodeArguments {
  SmallVector<Value, 10> operands;
  AttentionAttrs attrs;
};

NodeArguments arguments_of(const Attention& attention) {
  const Value scale =
      attention.scale
          ? float_parameter(*attention.scale, DType::F32)
          : cast(1 / sqrt(size_as(attention.query.size(3), precise_type(DType::F32))), DType::F32);
  NodeArguments arguments{{cast(attention.query, DType::F32), cast(attention.key, DType::F32),
                           cast(attention.value, DType::F32), scale},
                          {.is_causal = attention.causal}};
  if (attention.bias) {
    arguments.attrs.has_bias = true;
    arguments.operands.push_back(cast(attention.bias, DType::F32));
  }
  if (attention.dropout > 0) {
    arguments.attrs.has_dropout = true;
    arguments.operands.append({float_parameter(attention.dropout, DType::F32), attention.seed});
  }
  if (attention.query_offsets) {
    arguments.attrs.has_offsets = true;
    arguments.operands.append({attention.query_offsets, attention.key_offsets});
  }
  return arguments;
}

}  // namespace

Value Attention::result() const {
  const NodeArguments arguments = arguments_of(*this);
  const Value result =
      make_node(Prim::Attention, DType::F32, with_size(query.shape(), 3, value.size(3)),
                arguments.operands, arguments.attrs);
  return cast(with_factors_of(query.dtype(), result), query.dtype());
}

std::array<Value, 3> Attention::gradients(const Value& result_gradient) const {
  NodeArguments arguments = arguments_of(*this);
  arguments.operands.push_back(cast(result_gradient, DType::F32));
  const auto gradients =
      make_results(Prim::AttentionGradient, DType::F32, arguments.operands, arguments.attrs);
  with_factors_of(query.dtype(), gradients[0]->operands[0]);
  const auto gradient = [&](AttentionOperand of) { return cast(gradients[of], query.dtype()); };
  return {gradient(kQuery), gradient(kKey), gradient(kValue)};
}

namespace {

// Between PyTorch's [batch, heads, tokens, depth] and our [batch, tokens, heads, depth].
Value swap_heads_and_tokens(const Value& x) { return transpose(x, 1, 2); }

Result with_heads_first(const Value& x) { return {swap_heads_and_tokens(x), {0, 2, 1, 3}}; }

Attention dense_attention(const Operand& query, const Operand& key, const Operand& value,
                          const std::optional<Operand>& bias, double dropout, bool causal,
                          std::optional<double> scale) {
  require(query.rank() == 4 && key.rank() == 4 && value.rank() == 4);
  require(arithmetic_type(query.dtype()) == DType::F32);
  require_equal(key.shape(), with_size(query.shape(), 2, key.size(2)));
  require_equal(value.shape(), with_size(key.shape(), 3, value.size(3)));
  return {
      .query = swap_heads_and_tokens(query.value()),
      .key = swap_heads_and_tokens(key.value()),
      .value = swap_heads_and_tokens(value.value()),
      .scale = scale,
      .causal = causal,
      .dropout = dropout,
      .bias = bias ? expand_to(bias->value(), with_size(query.shape(), 3, key.size(2))) : Value(),
  };
}

Results fused_attention(const Operand& query, const Operand& key, const Operand& value,
                        const std::optional<Operand>& bias, double dropout, bool causal,
                        Ignored /*return_debug_mask*/, std::optional<double> scale) {
  constexpr int kReturnCount = 9;
  constexpr int kSeedPosition = 6;
  Attention attention = dense_attention(query, key, value, bias, dropout, causal, scale);
  if (dropout > 0) {
    attention.seed = RandomSource().next_seed();
  }
  Results results(kReturnCount);
  // Eager's fused kernel follows the query's strides. The cases that it leaves out are contiguous.
  const bool is_fused_in_eager = dropout == 0 && query.size(3) == value.size(3) &&
                                 query.strides()[3] == 1 && key.strides()[3] == 1 &&
                                 value.strides()[3] == 1;
  results[0] = {swap_heads_and_tokens(attention.result()),
                is_fused_in_eager ? layout_like(query) : Layout()};
  results[kSeedPosition] = attention.seed;
  return results;
}
LOWER(fused_attention, "_scaled_dot_product_fused_attention_overrideable");

Results fused_attention_backward(const Operand& gradient, const Operand& query, const Operand& key,
                                 const Operand& value, const std::optional<Operand>& bias,
                                 const std::vector<bool>& wanted, Ignored /*out*/,
                                 Ignored /*logsumexp*/, Ignored /*cum_seq_q*/,
                                 Ignored /*cum_seq_k*/, Ignored /*max_q*/, Ignored /*max_k*/,
                                 double dropout, bool causal, const std::optional<Operand>& seed,
                                 Ignored /*philox_offset*/, std::optional<double> scale) {
  Attention attention = dense_attention(query, key, value, bias, dropout, causal, scale);
  require_equal(gradient.shape(), with_size(query.shape(), 3, value.size(3)));
  require(!wanted[3] && (seed || dropout == 0));
  if (dropout > 0) {
    attention.seed = seed->value();
  }
  Results results;
  for (const Value& x : attention.gradients(swap_heads_and_tokens(gradient.value()))) {
    results.push_back(wanted[results.size()] ? with_heads_first(x) : Result());
  }
  results.emplace_back();
  return results;
}
LOWER(fused_attention_backward, "_scaled_dot_product_fused_attention_overrideable_backward");

}  // namespace
}  // namespace bellows
