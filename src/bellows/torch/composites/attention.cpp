// The choice between the fused attention and the stock formula.

#include "bellows/torch/composites/attention.h"

#include <ATen/Context.h>
#include <ATen/ops/_scaled_dot_product_attention_math.h>
#include <ATen/ops/_scaled_dot_product_fused_attention_overrideable.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/scaled_dot_product_attention_native.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include <limits>

#include "bellows/torch/composites/broadcasting.h"
#include "bellows/torch/composites/families.h"

namespace bellows {
namespace {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;

bool fits_fused_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                          const OptionalTensor& mask) {
  const auto same = [](const Tensor& a, const Tensor& b, int64_t dim) {
    return surely(a.sym_size(dim).sym_eq(b.sym_size(dim)));
  };
  const c10::ScalarType type = query.scalar_type();
  // `torch.func` has no rule for batching the fused operator.
  const bool is_transformed =
      c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerBackMode);
  return !is_transformed && (type == c10::kFloat || type == c10::kHalf || type == c10::kBFloat16) &&
         query.dim() == 4 && key.dim() == 4 && value.dim() == 4 && same(query, key, 0) &&
         same(query, key, 1) && same(query, key, 3) && same(key, value, 0) && same(key, value, 1) &&
         same(key, value, 2) && !(is_given(mask) && (mask->requires_grad() || mask->dim() > 4));
}

c10::SymBool is_any_empty(const Tensor& query, const Tensor& key, const Tensor& value) {
  return query.sym_numel().sym_eq(0) | key.sym_numel().sym_eq(0) | value.sym_numel().sym_eq(0);
}

// Follows `sdpa_kernel`. With the math kernel off, ours stands for whichever fused one is on, and
// no call is refused for its operands, so that scripts written for a GPU run.
bool must_take_formula(const Tensor& query, const Tensor& key, const Tensor& value,
                       const Tensor& mask, double rate, bool grouped) {
  const at::Context& context = at::globalContext();
  if (!context.userEnabledMathSDP()) {
    const bool allows_any = context.userEnabledFlashSDP() || context.userEnabledMemEfficientSDP() ||
                            context.userEnabledCuDNNSDP() || context.userEnabledOverrideableSDP();
    if (!allows_any) {
      // The CPU raises its own error, which some versions of PyTorch spare empty operands.
      const Tensor probe = at::zeros({surely(is_any_empty(query, key, value)) ? 0 : 1, 1, 1, 1});
      at::native::scaled_dot_product_attention(probe, probe, probe);
    }
    return false;
  }
  const bool is_dual = std::ranges::any_of(std::array{&query, &key, &value, &mask},
                                           [](const Tensor* x) { return has_tangent(*x); });
  // The gradient would see only the copies for each head, and take them for fit.
  const bool hides_strides =
      grouped && !surely(key.sym_stride(-1).sym_eq(1) & value.sym_stride(-1).sym_eq(1));
  return !context.userEnabledFlashSDP() || hides_strides ||
         (is_dual && !surely(is_fused_in_eager(query, key, value, mask, rate, grouped)));
}

// For empty operands, eager gives zeros in the query's shape without broadcasting anything.
bool skips_broadcast(const Tensor& query, const Tensor& key, const Tensor& value, bool grouped) {
  Shape batches[] = {shape_of(query), shape_of(key), shape_of(value)};
  for (Shape& batch : batches) batch.truncate(std::max(count_of(batch) - (grouped ? 3 : 2), 0));
  const std::optional<Shape> common = settle_broadcast(batches);
  if (common == batches[0]) return false;
  const c10::SymBool is_empty = is_any_empty(query, key, value);
  // One query for a whole selection is common, and not worth evaluating the count for.
  return common && common->size() == batches[0].size() ? surely(is_empty)
                                                       : is_empty.guard_bool(__FILE__, __LINE__);
}

Tensor attention(const Tensor& query, const Tensor& given_key, const Tensor& given_value,
                 const OptionalTensor& given_mask, double rate, bool causal,
                 std::optional<double> scale, bool grouped) {
  TORCH_CHECK(
      query.dtype() == given_key.dtype() && query.dtype() == given_value.dtype(),
      "Expected query, key, and value to have the same dtype, but got query.dtype: ", query.dtype(),
      " key.dtype: ", given_key.dtype(), " and value.dtype: ", given_value.dtype(), " instead.");
  TORCH_CHECK(query.dim() >= 2 && given_key.dim() >= 2 && given_value.dim() >= 2,
              "Expected query, key, and value to all be at least 2 dimensional");
  OptionalTensor mask = is_given(given_mask) ? given_mask : std::nullopt;
  if (mask && mask->scalar_type() == c10::kBool) {
    const auto number = [&](double value) { return at::scalar_tensor(value, query.options()); };
    mask = at::where(*mask, number(0), number(-std::numeric_limits<double>::infinity()));
  }
  TORCH_CHECK(!mask || mask->scalar_type() == c10::kFloat || mask->dtype() == query.dtype(),
              "Expected attn_mask dtype to be bool or float or to match query dtype, but got ",
              mask->dtype());
  const auto for_each_head = [&](const Tensor& shared) {
    if (!grouped || query.dim() != 4 || shared.dim() != 4 || shared.size(1) == 0 ||
        query.size(1) % shared.size(1) != 0)
      return shared;
    return shared.unsqueeze(2)
        .expand({-1, -1, query.size(1) / shared.size(1), -1, -1})
        .flatten(1, 2);
  };
  const Tensor key = for_each_head(given_key);
  const Tensor value = for_each_head(given_value);
  if (must_take_formula(query, given_key, given_value, mask.value_or(Tensor()), rate, grouped) ||
      !fits_fused_attention(query, key, value, mask) || (mask && causal) || rate < 0 || rate >= 1) {
    if (skips_broadcast(query, given_key, given_value, grouped)) {
      return at::native::scaled_dot_product_attention(query, given_key, given_value, given_mask,
                                                      rate, causal, scale, grouped);
    }
    // Grouping divides by the number of heads, which may be a count of 0.
    const auto has_all_heads = [&](const Tensor& x) {
      return x.dim() > 2 && query.dim() > 2 && surely(x.sym_size(-3).sym_eq(query.sym_size(-3)));
    };
    const bool shares_heads = grouped && !(has_all_heads(given_key) && has_all_heads(given_value));
    return std::get<0>(at::_scaled_dot_product_attention_math(
        query, given_key, given_value, mask, rate, causal, std::nullopt, scale, shares_heads));
  }
  if (mask) {
    // It keeps its rank, from which the gradient tells what eager would have run.
    const c10::SymInt scores[] = {query.sym_size(0), query.sym_size(1), query.sym_size(2),
                                  key.sym_size(2)};
    mask = mask->expand_symint(c10::SymIntArrayRef(scores).slice(4 - mask->dim()));
  }
  return std::get<0>(at::_scaled_dot_product_fused_attention_overrideable(
      query, key, value, mask, rate, causal, false, scale));
}

}  // namespace

c10::SymBool is_fused_in_eager(const Tensor& query, const Tensor& key, const Tensor& value,
                               const Tensor& mask, double rate, bool grouped) {
  if (rate != 0 || query.dim() != 4 || key.dim() != 4 || value.dim() != 4) return false;
  if (mask.defined() && (mask.requires_grad() || (mask.dim() != 2 && mask.dim() != 4)))
    return false;
  c10::SymBool fits = query.sym_stride(3).sym_eq(1);
  for (const Tensor* other : {&key, &value}) {
    const auto same = [&](int dim) { return query.sym_size(dim).sym_eq(other->sym_size(dim)); };
    fits = fits & other->sym_stride(3).sym_eq(1) & same(0) & same(3);
    if (!grouped) fits = fits & same(1);
  }
  return fits;
}

void register_attention_composites(torch::Library& library) {
  library.impl("scaled_dot_product_attention", TORCH_FN(attention));
}

}  // namespace bellows
