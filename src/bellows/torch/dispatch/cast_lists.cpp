#include "bellows/torch/dispatch/cast_lists.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include "bellows/support/containers.h"

namespace bellows {
namespace {

std::string name_without_namespace(const c10::OperatorHandle& op) {
  return op.schema().name().substr(op.schema().name().rfind(':') + 1);
}

// The CPU reaches recurrent layers through other operators than the device does.
bool is_cast(const c10::OperatorHandle& op) {
  constexpr std::string_view kRecurrent[] = {"aten::lstm", "aten::_thnn_fused_gru_cell",
                                             "aten::_thnn_fused_lstm_cell"};
  return op.hasKernelForDispatchKey(c10::DispatchKey::AutocastCPU) ||
         llvm::is_contained(kRecurrent, op.schema().name());
}

}  // namespace

// The dispatcher tells which operators the CPU casts, but not to what.
std::optional<CastPolicy> cpu_cast_policy(const c10::OperatorHandle& op) {
  if (!is_cast(op)) return std::nullopt;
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
  const std::string name = name_without_namespace(op);
  if (llvm::is_contained(kNarrow, name)) return CastPolicy::Narrow;
  return llvm::is_contained(kWidest, name) ? CastPolicy::Widest : CastPolicy::Float;
}

// Only the differences from the CPU are listed. Linear algebra, Fourier transforms and quantiles
// keep the CPU's float32, since they have no narrow kernels.
std::optional<CastPolicy> xla_cast_policy(const c10::OperatorHandle& op) {
  constexpr std::string_view kAlsoNarrow[] = {"aten::einsum", "aten::max_pool2d", "aten::relu"};
  constexpr std::string_view kAlsoFloat[] = {"aten::_softmax", "aten::batch_norm",
                                             "aten::log_softmax.int", "aten::pow.Tensor_Scalar",
                                             "aten::softmax.int"};
  const std::string overload = c10::toString(op.operator_name());
  if (llvm::is_contained(kAlsoNarrow, overload)) return CastPolicy::Narrow;
  if (llvm::is_contained(kAlsoFloat, overload)) return CastPolicy::Float;

  // PyTorch/XLA casts none of the following. Arguments of one dtype keep it here too, and mixed
  // ones are made to agree, since PyTorch's kernels would refuse them.
  constexpr std::string_view kUncast[] = {"_addmm_activation",
                                          "_convolution",
                                          "adaptive_avg_pool3d",
                                          "adaptive_max_pool3d",
                                          "avg_pool3d",
                                          "fractional_max_pool2d",
                                          "fractional_max_pool3d",
                                          "grid_sampler",
                                          "grid_sampler_2d",
                                          "grid_sampler_3d",
                                          "huber_loss",
                                          "linalg_vecdot",
                                          "lstm",
                                          "max_pool3d",
                                          "max_unpool2d",
                                          "max_unpool3d",
                                          "poisson_nll_loss"};
  const std::string name = name_without_namespace(op);
  if (!is_cast(op)) return std::nullopt;
  if (name == "scaled_dot_product_attention") return CastPolicy::LikeFirst;
  return llvm::is_contained(kUncast, name) ? CastPolicy::Widest : cpu_cast_policy(op);
}

}  // namespace bellows
