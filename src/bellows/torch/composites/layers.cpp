// Dropout, batch normalization and upsampling over counts.

#include <ATen/ops/batch_norm_native.h>
#include <ATen/ops/feature_dropout_native.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/native_dropout.h>

#include "bellows/runtime/recording/dynamic_sizes.h"
#include "bellows/torch/composites/families.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/boxed.h"
#include "bellows/torch/tensor/sym_nodes.h"

namespace bellows {
namespace {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;

Tensor dropout(const Tensor& input, double rate, bool train) {
  TORCH_CHECK(rate >= 0 && rate <= 1, "dropout probability has to be between 0 and 1, but got ",
              rate);
  if (!train || rate == 0) return input;
  return rate == 1 ? input.mul(0) : std::get<0>(at::native_dropout(input, rate, train));
}

Tensor feature_dropout(const Tensor& input, double rate, bool train) {
  if (!has_symbolic_sizes(input) || input.dim() < 2)
    return at::native::feature_dropout(input, rate, train);
  if (!train || rate == 0) return bellows::dropout(input, rate, train);
  std::vector<c10::SymInt> sizes(input.dim(), 1);
  std::copy_n(input.sym_sizes().begin(), 2, sizes.begin());
  return input.mul(bellows::dropout(input.new_ones_symint(sizes), rate, train));
}

Tensor batch_norm(const Tensor& input, const OptionalTensor& weight, const OptionalTensor& bias,
                  const OptionalTensor& mean, const OptionalTensor& variance, bool training,
                  double momentum, double eps, bool cudnn) {
  // The stock code reads a second size even where there is none, which only plain sizes survive.
  if (input.dim() < 2) with_graph([&] { make_static(*input.unsafeGetTensorImpl()); });
  const auto has_channels = [&](const OptionalTensor& tensor) {
    return !is_given(tensor) || surely(tensor->sym_numel().sym_eq(input.sym_size(1)));
  };
  const bool is_plain = has_symbolic_sizes(input) && input.dim() >= 2 &&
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

// The `vec` overloads of upsampling read all sizes, but need only the spatial ones. Their arguments
// are the input, the output size, perhaps `align_corners`, and the scale factors.
void upsample(const c10::OperatorHandle& op, std::vector<c10::IValue>* stack) {
  const auto arguments = arguments_of(op, *stack);
  const Tensor input = arguments[0].toTensor();
  if (!has_symbolic_sizes(input) || input.dim() < 3 ||
      arguments[1].isNone() == stack->back().isNone()) {
    op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
    return;
  }
  const auto plain = c10::Dispatcher::singleton().findSchemaOrThrow(op.schema().name().c_str(), "");
  const size_t spatial_rank = plain.schema().arguments().size() - (arguments.size() - 1);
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
    arguments[1] = sizes;
  }
  stack->pop_back();
  stack->insert(stack->end(), scales.begin(), scales.end());
  plain.callBoxed(stack);
}

}  // namespace

void register_layer_composites(torch::Library& library) {
  library.impl("feature_dropout", TORCH_FN(feature_dropout));
  library.impl("dropout", TORCH_FN(dropout));
  library.impl("batch_norm", TORCH_FN(batch_norm));
  for (const char* name :
       {"upsample_nearest1d.vec", "upsample_nearest2d.vec", "upsample_nearest3d.vec",
        "_upsample_nearest_exact1d.vec", "_upsample_nearest_exact2d.vec",
        "_upsample_nearest_exact3d.vec", "upsample_linear1d.vec", "upsample_bilinear2d.vec",
        "upsample_trilinear3d.vec", "upsample_bicubic2d.vec", "_upsample_bilinear2d_aa.vec",
        "_upsample_bicubic2d_aa.vec"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<upsample>());
  }
}

}  // namespace bellows
