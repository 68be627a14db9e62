// Attention as a call of cuDNN's fused kernels. XLA forms no such call by itself, and takes it as a
// custom call whose settings are a `GpuBackendConfig` in JSON.

#include <algorithm>
#include <iomanip>

#include "bellows/backends/pjrt/emit/key_ranges.h"
#include "bellows/support/error.h"

namespace bellows::pjrt {
namespace {

constexpr int64_t kDepthMultiple = 8;
constexpr int64_t kMostDepth = 256;

// One of the products inside the kernel. Its right factor is [batch, positions, heads, depth], and
// its left one is either like that or the scores.
std::string product_field(std::string_view name, bool is_of_scores, int left_summed) {
  return text('"', name, R"(_dot_dimension_numbers": {"lhs_contracting_dimensions": [)",
              left_summed, R"(], "rhs_contracting_dimensions": [)", is_of_scores ? 1 : 3,
              R"(], "lhs_batch_dimensions": [0, )", is_of_scores ? 1 : 2,
              R"(], "rhs_batch_dimensions": [0, 2]}, )");
}

std::string string_attribute(std::string_view contents) {
  std::string quoted = "\"";
  for (const char character : contents) {
    quoted += character == '"' ? std::string("\\22") : std::string(1, character);
  }
  return quoted + '"';
}

std::string layout_attribute(ArrayRef<int> minor_to_major) {
  return text("dense<[", joined(minor_to_major), "]> : tensor<", minor_to_major.size(), "xindex>");
}

std::string row_major(const Tensor& x) {
  Dims order = dim_range(0, x.rank());
  std::ranges::reverse(order);
  return layout_attribute(order);
}

class CudnnAttention {
 public:
  CudnnAttention(const OpContext& op, double scale)
      : op_(op),
        scale_(scale),
        query_dims_(op.operand(kQuery).padded_dims),
        key_dims_(query_dims_) {
    key_dims_[kPosition] = op.operand(kKey).padded_dims[kPosition];
    PaddedShape value_dims = key_dims_;
    result_dims_ = query_dims_;
    value_dims[kDepth] = result_dims_[kDepth] = op.operand(kValue).padded_dims[kDepth];
    inputs_ = {op.zero_padded(kQuery, query_dims_), op.zero_padded(kKey, key_dims_),
               op.zero_padded(kValue, value_dims)};
    // It always gives what the gradients need, and so a step calls it once for both passes.
    const Lengths rows = heads_first(inputs_[kQuery]).shape;
    const auto results =
        call("__cudnn$fmhaSoftmax",
             product_field("bmm1", false, 3) + product_field("bmm2", true, 3), inputs_,
             {heads_first(inputs_[kQuery]),
              {.dtype = DType::F32, .shape = {rows[0], rows[1], rows[2]}}});
    result_ = positions_first(results[0]);
    log_sums_ = results[1];
  }

  Tensor result() const { return widened(result_, op_.shape); }

  SmallVector<Tensor> gradients() const {
    const int incoming = op_.attrs<AttentionAttrs>().result_gradient_operand();
    SmallVector<Tensor> operands = inputs_;
    operands.append({log_sums_, op_.zero_padded(incoming, result_dims_), result_});
    SmallVector<Tensor> gradients;
    for (const Tensor& input : inputs_) gradients.push_back(heads_first(input));
    gradients = call(
        "__cudnn$fmhaSoftmaxBackward",
        product_field("bmm1_grad_gemm1", true, 2) + product_field("bmm1_grad_gemm2", true, 3) +
            product_field("bmm2_grad_gemm1", true, 2) + product_field("bmm2_grad_gemm2", false, 3),
        operands, gradients);
    for (int i = 0; i < count_of(gradients); ++i) {
      gradients[i] = widened(positions_first(gradients[i]), op_.tensor(i).shape);
    }
    return gradients;
  }

 private:
  // cuDNN's results are named with their heads first, and lie in memory as its operands do.
  static Tensor heads_first(const Tensor& x) {
    return {.dtype = x.dtype,
            .shape = {x.shape[kBatch], x.shape[kHead], x.shape[kPosition], x.shape[kDepth]}};
  }
  static Tensor positions_first(const Tensor& x) { return transpose(x, {0, 2, 1, 3}); }

  static Tensor widened(const Tensor& x, const Lengths& shape) {
    return convert(resize(x, shape), DType::F32);
  }

  // Queries in the padding need no mask: they and their gradients are zeros.
  bool masks_keys() const { return key_dims_[kPosition].is_padded(); }

  // For each of the batch. A length of 0 becomes 1, and that one row of zeros gives zeros.
  Tensor lengths(PaddedDim padded_dim) const {
    const auto index = [&](int64_t value) { return op_.function.integer(value, DType::I32); };
    const Tensor length = op_.sizes.length(padded_dim, DType::I32);
    return broadcast(minimum(maximum(length, index(1)), index(padded_dim.capacity)),
                     {query_dims_[kBatch].capacity});
  }

  std::string settings(const std::string& products) const {
    const char* mask = op_.attrs<AttentionAttrs>().is_causal
                           ? (masks_keys() ? "PADDING_CAUSAL" : "CAUSAL")
                           : (masks_keys() ? "PADDING" : "NO_MASK");
    const Lengths scores{query_dims_[kBatch].capacity, query_dims_[kHead].capacity,
                         query_dims_[kPosition].capacity, key_dims_[kPosition].capacity};
    return text(R"({"cudnn_fmha_backend_config": {"algorithm": {"algo_id": "0", )",
                R"("math_type": "TENSOR_OP_MATH", "tuning_knobs": {"17": "1", "24": "0"}, )",
                R"("workspace_size": "0"}, "fmha_scale": )", std::setprecision(17), scale_,
                R"(, "intermediate_tensor_shape": {"element_type": ")",
                inputs_[kQuery].dtype == DType::BF16 ? "BF16" : "F16", R"(", "dimensions": [)",
                joined(scores), R"(], "layout": {"minor_to_major": [3, 2, 1, 0]}, )",
                R"("is_dynamic_dimension": [false, false, false, false]}, )", products,
                R"("is_flash_attention": true, "mask_type": ")", mask, R"(", "dropout_rate": 0, )",
                R"("seed": 0, "sliding_window_length": 0, "max_seg_per_batch": 1}})");
  }

  SmallVector<Tensor> call(std::string_view target, const std::string& products,
                           SmallVector<Tensor> operands, SmallVector<Tensor> results) const {
    if (masks_keys()) {
      operands.append({lengths({query_dims_[kPosition].capacity}), lengths(key_dims_[kPosition])});
    }
    // XLA sizes this workspace.
    results.push_back({.dtype = DType::U8, .shape = {0}});
    std::string operand_layouts;
    for (const Tensor& x : operands) {
      operand_layouts += (operand_layouts.empty() ? "" : ", ") + row_major(x);
    }
    std::string result_layouts;
    for (const Tensor& x : results) {
      result_layouts += (result_layouts.empty() ? "" : ", ") +
                        (x.rank() == 4 ? layout_attribute({3, 1, 2, 0}) : row_major(x));
    }
    results = op_.function.add_several(
        "stablehlo.custom_call", operands,
        text("{api_version = 2 : i32, call_target_name = ", string_attribute(target),
             ", backend_config = ", string_attribute(settings(products)), ", operand_layouts = [",
             operand_layouts, "], result_layouts = [", result_layouts, "]}"),
        results);
    results.pop_back();
    return results;
  }

  const OpContext& op_;
  double scale_;
  PaddedShape query_dims_;
  PaddedShape key_dims_;
  PaddedShape result_dims_;
  SmallVector<Tensor> inputs_;
  Tensor result_;
  Tensor log_sums_;
};

}  // namespace

// cuDNN draws its own dropout, gives NaN for a query that a bias blinds, and adds up its gradients
// in any order.
bool suits_cudnn(const OpContext& op) {
  const auto attrs = op.attrs<AttentionAttrs>();
  const Tensor& query = op.tensor(kQuery);
  const int64_t depth = query.shape[kDepth];
  return is_narrow_float(query.dtype) && !attrs.has_bias && !attrs.has_dropout &&
         !attrs.has_offsets && !op.instruction.numerics.is_deterministic && !query.is_empty() &&
         query.shape[kPosition] > 1 && op.tensor(kKey).shape[kPosition] > 1 &&
         depth == op.tensor(kValue).shape[kDepth] && depth % kDepthMultiple == 0 &&
         depth <= kMostDepth;
}

Tensor emit_cudnn_attention(const OpContext& op, double scale) {
  return CudnnAttention(op, scale).result();
}

SmallVector<Tensor> emit_cudnn_attention_gradients(const OpContext& op, double scale) {
  return CudnnAttention(op, scale).gradients();
}

}  // namespace bellows::pjrt
