// The steps of a batch norm over several ranks, between which `nn.SyncBatchNorm` communicates. The
// CPU has no kernels for them, so they follow CUDA's. Any rank's batch may be empty.

#include "bellows/torch/ops/formulas.h"
#include "bellows/torch/ops/moments.h"
#include "bellows/torch/ops/pointwise.h"
#include "bellows/torch/ops/reduction.h"

namespace bellows {
namespace {

/// One rank's input [batch, channels, spatial...].
class RankBatch {
 public:
  explicit RankBatch(const Operand& input) : input_(input), batch_(all_but_channels(input)) {}

  const Reduction& batch() const { return batch_; }
  /// What is computed in, and what statistics have.
  DType dtype() const { return arithmetic_type(input_.dtype()); }
  Value elements() const { return input_.as(dtype()); }

  Value per_channel(const Operand& vector) const {
    require(is_float(vector.dtype()));
    require_equal(vector.shape(), {input_.size(1)});
    return vector.as(dtype());
  }

  Value centred(const Operand& mean) const { return elements() - batch_.spread(per_channel(mean)); }

  Value scale(const Operand& inverse_deviation, const std::optional<Operand>& weight) const {
    const Value scale = per_channel(inverse_deviation);
    return batch_.spread(weight ? scale * per_channel(*weight) : scale);
  }

  Value gradient(const Operand& grad) const {
    require(grad.dtype() == input_.dtype());
    require_equal(grad.shape(), input_.shape());
    return grad.as(dtype());
  }

  Result result(const Value& value) const {
    return {cast(value, input_.dtype()), layout_of(suggested_format(input_), input_.rank())};
  }

 private:
  static Reduction all_but_channels(const Operand& input) {
    require(is_float(input.dtype()) && input.rank() >= 2);
    Dims dims = dims_between(0, input.rank());
    dims.erase(dims.begin() + 1);
    return {input.shape(), dims};
  }

  const Operand& input_;
  Reduction batch_;
};

Results mean_and_inverse_deviation(const Moments& moments, double eps, DType dtype) {
  const Value variance = moments.variance + float_parameter(eps, moments.variance.dtype());
  return {cast(moments.mean, dtype), cast(rsqrt(variance), dtype)};
}

Results batch_norm_stats(const Operand& input, double eps) {
  const RankBatch own(input);
  return mean_and_inverse_deviation(batch_moments(own.elements(), own.batch()), eps, own.dtype());
}
LOWER(batch_norm_stats, "batch_norm_stats");

void blend_running(const std::optional<Operand>& running, const Value& latest, double momentum,
                   const Value& is_defined) {
  if (!running) return;
  require(is_float(running->dtype()));
  require_equal(running->shape(), latest.shape());
  const DType dtype = latest.dtype();
  const Value before = running->as(dtype);
  const Value after =
      float_parameter(momentum, dtype) * latest + float_parameter(1 - momentum, dtype) * before;
  running->assign(select(is_defined, after, before));
}

// `means` and `inverse_deviations` have a row for each rank.
Results gather_stats_with_counts(Ignored /*input*/, const Operand& means,
                                 const Operand& inverse_deviations,
                                 const std::optional<Operand>& running_mean,
                                 const std::optional<Operand>& running_variance, double momentum,
                                 double eps, const Operand& counts) {
  require(is_float(means.dtype()) && means.rank() == 2);
  require_equal(inverse_deviations.shape(), means.shape());
  require_equal(counts.shape(), {means.size(0)});
  const DType dtype = precise_type(arithmetic_type(means.dtype()));
  const Reduction ranks(means.shape(), {0});
  const Value count = broadcast_in_dims(counts.as(dtype), means.shape(), {0});
  const Value total = ranks.sum(count);
  const auto average = [&](const Value& x) {
    return ranks.sum(select(count > 0, x * count, 0)) / maximum(total, 1);
  };
  const Value mean = average(means.as(dtype));
  const Value within =
      maximum(1 / squared(inverse_deviations.as(dtype)) - float_parameter(eps, dtype), 0);
  const Value variance = average(within + squared(means.as(dtype) - ranks.spread(mean)));
  blend_running(running_mean, mean, momentum, total > 0);
  blend_running(running_variance, variance * (total / (total - 1)), momentum, total > 1);
  return mean_and_inverse_deviation({mean, variance}, eps, arithmetic_type(means.dtype()));
}
LOWER(gather_stats_with_counts, "batch_norm_gather_stats_with_counts");

Results gather_stats(Ignored input, const Operand& means, const Operand& inverse_deviations,
                     const std::optional<Operand>& running_mean,
                     const std::optional<Operand>& running_variance, double momentum, double eps,
                     int64_t count) {
  require(means.rank() == 2);
  const Value counts = broadcast_in_dims(Operand::of_number(count).value(), {means.size(0)}, {});
  return gather_stats_with_counts(input, means, inverse_deviations, running_mean, running_variance,
                                  momentum, eps, counts);
}
LOWER(gather_stats, "batch_norm_gather_stats");

Result batch_norm_elements(const Operand& input, const std::optional<Operand>& weight,
                           const std::optional<Operand>& bias, const Operand& mean,
                           const Operand& inverse_deviation) {
  const RankBatch own(input);
  const Value y = own.centred(mean) * own.scale(inverse_deviation, weight);
  return own.result(bias ? y + own.batch().spread(own.per_channel(*bias)) : y);
}
LOWER(batch_norm_elements, "batch_norm_elemt");

Results batch_norm_backward_sums(const Operand& grad, const Operand& input, const Operand& mean,
                                 const Operand& inverse_deviation,
                                 const std::optional<Operand>& weight, bool for_input,
                                 bool for_weight, bool for_bias) {
  const RankBatch own(input);
  const Value dy = own.gradient(grad);
  const Value total = own.batch().sum(dy);
  const Value overlap = own.batch().sum(dy * own.centred(mean));
  const DType dtype = weight ? weight->dtype() : own.dtype();
  return {for_input ? total : Value(), for_input ? overlap : Value(),
          for_weight ? cast(overlap * own.per_channel(inverse_deviation), dtype) : Value(),
          for_bias ? cast(total, dtype) : Value()};
}
LOWER(batch_norm_backward_sums, "batch_norm_backward_reduce");

// `total` and `overlap` are the sums above, added up over the ranks.
Result batch_norm_backward_elements(const Operand& grad, const Operand& input, const Operand& mean,
                                    const Operand& inverse_deviation,
                                    const std::optional<Operand>& weight, const Operand& total,
                                    const Operand& overlap, const Operand& counts) {
  const RankBatch own(input);
  const Value count = maximum(reduce(flatten(counts.as(own.dtype())), Combiner::Sum, {0}), 1);
  const Value slope = own.per_channel(overlap) * squared(own.per_channel(inverse_deviation));
  const Value dx = own.gradient(grad) - own.batch().spread(own.per_channel(total) / count) -
                   own.centred(mean) * own.batch().spread(slope / count);
  return own.result(dx * own.scale(inverse_deviation, weight));
}
LOWER(batch_norm_backward_elements, "batch_norm_backward_elemt");

}  // namespace
}  // namespace bellows
