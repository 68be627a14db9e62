// Kernels above autograd, for composites whose stock code forces a size or suits only other
// devices.

#include "bellows/torch/composites/composites.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/_cdist_forward.h>
#include <ATen/ops/_scaled_dot_product_attention_math.h>
#include <ATen/ops/_scaled_dot_product_fused_attention_overrideable.h>
#include <ATen/ops/batch_norm_native.h>
#include <ATen/ops/cdist_native.h>
#include <ATen/ops/cross_entropy_loss_native.h>
#include <ATen/ops/cumsum.h>
#include <ATen/ops/feature_dropout_native.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/native_dropout.h>
#include <ATen/ops/one_hot_native.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/scaled_dot_product_attention_native.h>
#include <ATen/ops/where.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <limits>

#include "bellows/torch/composites/broadcasting.h"
#include "bellows/torch/composites/sequences.h"
#include "bellows/torch/lowering/rules.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/sym_nodes.h"
#include "bellows/torch/tensor/tensor.h"

namespace bellows {
namespace {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;

bool is_symbolic(const Tensor& tensor) {
  return symbolic_geometry(*tensor.unsafeGetTensorImpl()) != nullptr;
}
bool is_given(const OptionalTensor& tensor) { return tensor && tensor->defined(); }
bool surely(const c10::SymBool& condition) {
  return condition.statically_known_true(__FILE__, __LINE__);
}

Tensor dropout(const Tensor& input, double rate, bool train) {
  TORCH_CHECK(rate >= 0 && rate <= 1, "dropout probability has to be between 0 and 1, but got ",
              rate);
  if (!train || rate == 0) return input;
  return rate == 1 ? input.mul(0) : std::get<0>(at::native_dropout(input, rate, train));
}

Tensor feature_dropout(const Tensor& input, double rate, bool train) {
  if (!is_symbolic(input) || input.dim() < 2)
    return at::native::feature_dropout(input, rate, train);
  if (!train || rate == 0) return bellows::dropout(input, rate, train);
  std::vector<c10::SymInt> sizes(input.dim(), 1);
  std::copy_n(input.sym_sizes().begin(), 2, sizes.begin());
  return input.mul(bellows::dropout(input.new_ones_symint(sizes), rate, train));
}

Tensor one_hot(const Tensor& labels, int64_t classes) {
  if (!is_symbolic(labels) || classes <= 0 || labels.scalar_type() != c10::kLong) {
    return at::native::one_hot(labels, classes);
  }
  std::vector<c10::SymInt> sizes = labels.sym_sizes().vec();
  sizes.emplace_back(classes);
  return labels.new_zeros_symint(sizes).scatter(-1, labels.unsqueeze(-1), 1);
}

// For targets that are probabilities, the stock mean asks whether there are any.
Tensor cross_entropy(const Tensor& scores, const Tensor& target, const OptionalTensor& weight,
                     int64_t reduction, c10::SymInt ignored, double smoothing) {
  const bool takes_own_mean = reduction == at::Reduction::Mean && is_symbolic(scores) &&
                              scores.dim() > 1 && target.dim() == scores.dim() &&
                              surely(scores.sym_size(1).sym_gt(0));
  const Tensor loss = at::native::cross_entropy_loss_symint(
      scores, target, weight, takes_own_mean ? int64_t{at::Reduction::None} : reduction,
      std::move(ignored), smoothing);
  return takes_own_mean ? loss.mean() : loss;
}

Tensor batch_norm(const Tensor& input, const OptionalTensor& weight, const OptionalTensor& bias,
                  const OptionalTensor& mean, const OptionalTensor& variance, bool training,
                  double momentum, double eps, bool cudnn) {
  // The stock code reads a second size even where there is none, which only plain sizes survive.
  if (input.dim() < 2) with_graph([&] { make_static(*input.unsafeGetTensorImpl()); });
  const auto has_channels = [&](const OptionalTensor& tensor) {
    return !is_given(tensor) || surely(tensor->sym_numel().sym_eq(input.sym_size(1)));
  };
  const bool is_plain = is_symbolic(input) && input.dim() >= 2 &&
                        (training || (is_given(mean) && is_given(variance))) &&
                        has_channels(weight) && has_channels(bias) && has_channels(mean) &&
                        has_channels(variance);
  if (!is_plain)
    return at::native::batch_norm(input, weight, bias, mean, variance, training, momentum, eps,
                                  cudnn);
  // For an empty input, eager multiplies by the first weight. `instance_norm` may leave it none.
  if (is_given(weight) || is_given(bias)) {
    const Size channels = to_size(input.sym_size(1));
    with_graph([&] { expect(is_less(0, channels), ErrorKind::Index, "batch_norm: no channels"); });
  }
  return std::get<0>(
      at::native_batch_norm(input, weight, bias, mean, variance, training, momentum, eps));
}

// The stock backward asks whether there is more than one element.
struct RunningSum : torch::autograd::Function<RunningSum> {
  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& self, int64_t dim,
                        std::optional<c10::ScalarType> dtype) {
    context->saved_data["dim"] = dim;
    return at::cumsum(self, dim, dtype);
  }

  static std::vector<Tensor> backward(torch::autograd::AutogradContext* context,
                                      const std::vector<Tensor>& gradients) {
    const int64_t dim = context->saved_data["dim"].toInt();
    return {gradients[0].flip(dim).cumsum(dim).flip(dim), {}, {}};
  }
};

Tensor cumsum(c10::DispatchKeySet keys, const Tensor& self, int64_t dim,
              std::optional<c10::ScalarType> dtype) {
  if (is_symbolic(self) && self.requires_grad() && c10::GradMode::is_enabled() &&
      !self._fw_grad(0).defined())
    return RunningSum::apply(self, dim, dtype);
  // The key of another back end leads to the stock autograd kernel, which then goes on below
  // autograd.
  static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("aten::cumsum", "");
  static const auto stock = op.getComputedKernelForDispatchKey(c10::DispatchKey::AutogradCPU);
  std::vector<c10::IValue> stack{self, dim, dtype};
  stock.callBoxed(op, keys, &stack);
  return std::move(stack.back()).toTensor();
}

// The stock code asks whether there are enough points for a matrix product to pay.
Tensor cdist(const Tensor& a, const Tensor& b, double p, std::optional<int64_t> compute_mode) {
  return is_symbolic(a) || is_symbolic(b) ? at::_cdist_forward(a, b, p, compute_mode)
                                          : at::native::cdist(a, b, p, compute_mode);
}

// The `vec` overloads of upsampling read all sizes, but need only the spatial ones. Their arguments
// are the input, the output size, perhaps `align_corners`, and the scale factors.
void upsample(const c10::OperatorHandle& op, std::vector<c10::IValue>* stack) {
  const auto first = stack->end() - static_cast<ptrdiff_t>(op.schema().arguments().size());
  const Tensor input = first[0].toTensor();
  if (!is_symbolic(input) || input.dim() < 3 || first[1].isNone() == stack->back().isNone()) {
    op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
    return;
  }
  const auto plain = c10::Dispatcher::singleton().findSchemaOrThrow(op.schema().name().c_str(), "");
  const size_t spatial_rank = plain.schema().arguments().size() - (stack->end() - first - 1);
  std::vector<c10::IValue> scales(spatial_rank);
  if (!stack->back().isNone()) {
    scales = stack->back().toListRef().vec();
    TORCH_CHECK(scales.size() == spatial_rank && input.dim() == count_of(scales) + 2,
                op.schema().name(), ": expected one scale factor for each of ", spatial_rank,
                " spatial dimensions");
    std::vector<int64_t> sizes;
    for (int dim = 2; dim < input.dim(); ++dim) {
      const auto length = static_cast<double>(input.sym_size(dim).guard_int(__FILE__, __LINE__));
      sizes.push_back(static_cast<int64_t>(length * scales[dim - 2].toDouble()));
    }
    first[1] = sizes;
  }
  stack->pop_back();
  stack->insert(stack->end(), scales.begin(), scales.end());
  plain.callBoxed(stack);
}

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

// For empty operands, eager gives zeros in the query's shape without broadcasting anything.
bool skips_broadcast(const Tensor& query, const Tensor& key, const Tensor& value, bool grouped) {
  Shape batches[] = {shape_of(query), shape_of(key), shape_of(value)};
  for (Shape& batch : batches) batch.truncate(std::max(count_of(batch) - (grouped ? 3 : 2), 0));
  const std::optional<Shape> common = settle_broadcast(batches);
  if (common == batches[0]) return false;
  const c10::SymBool is_empty =
      query.sym_numel().sym_eq(0) | key.sym_numel().sym_eq(0) | value.sym_numel().sym_eq(0);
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
  if (!fits_fused_attention(query, key, value, mask) || (mask && causal) || rate < 0 || rate >= 1) {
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
  if (mask)
    mask = mask->expand_symint(
        {query.sym_size(0), query.sym_size(1), query.sym_size(2), key.sym_size(2)});
  return std::get<0>(at::_scaled_dot_product_fused_attention_overrideable(
      query, key, value, mask, rate, causal, false, scale));
}

// Says whether `self.data = from` may work. It does between the CPU and the device, which keeps
// tied weights tied in `Module.to`. The copy knows only plain sizes.
bool can_take_data(const Tensor& self, const Tensor& from) {
  with_graph([&] { make_static(*from.unsafeGetTensorImpl()); });
  const auto is_plain = [](const Tensor& tensor) {
    return (tensor.is_cpu() || tensor.is_privateuseone()) && tensor.layout() == c10::kStrided &&
           !tensor.is_quantized() && !tensor.is_nested();
  };
  return (is_plain(self) && is_plain(from)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

}  // namespace

void register_composites() {
  for (const c10::DispatchKey key :
       {c10::DispatchKey::AutogradPrivateUse1, c10::DispatchKey::PrivateUse1}) {
    auto& library = *new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
    if (key == c10::DispatchKey::AutogradPrivateUse1) library.impl("cumsum", TORCH_FN(cumsum));
    register_broadcasting_composites(library);
    register_sequence_composites(library);
    library.impl("one_hot", TORCH_FN(one_hot));
    library.impl("cross_entropy_loss", TORCH_FN(cross_entropy));
    library.impl("feature_dropout", TORCH_FN(feature_dropout));
    library.impl("dropout", TORCH_FN(dropout));
    library.impl("batch_norm", TORCH_FN(batch_norm));
    library.impl("cdist", TORCH_FN(cdist));
    for (const char* name :
         {"upsample_nearest1d.vec", "upsample_nearest2d.vec", "upsample_nearest3d.vec",
          "_upsample_nearest_exact1d.vec", "_upsample_nearest_exact2d.vec",
          "_upsample_nearest_exact3d.vec", "upsample_linear1d.vec", "upsample_bilinear2d.vec",
          "upsample_trilinear3d.vec", "upsample_bicubic2d.vec"}) {
      library.impl(name, torch::CppFunction::makeFromBoxedFunction<upsample>());
    }
    library.impl("scaled_dot_product_attention", TORCH_FN(attention));
    library.impl("_has_compatible_shallow_copy_type", TORCH_FN(can_take_data));
  }
}

}  // namespace bellows
