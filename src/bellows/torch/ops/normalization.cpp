#include "bellows/torch/ops/formulas.h"
#include "bellows/torch/ops/moments.h"
#include "bellows/torch/ops/pointwise.h"
#include "bellows/torch/ops/reduction.h"

namespace bellows {
namespace {

using OptionalOperand = std::optional<Operand>;
using OutputMask = std::vector<bool>;

/// Checks the parameters that are present, and gives the dtype that they and the statistics have:
/// the input's, or F32 beside a narrow input.
DType parameter_type(const Operand& input, ArrayRef<Size> shape,
                     std::initializer_list<const OptionalOperand*> parameters) {
  require(is_float(input.dtype()));
  std::optional<DType> dtype;
  for (const OptionalOperand* parameter : parameters) {
    if (parameter->has_value()) {
      const Operand& present = **parameter;
      require(present.dtype() == dtype.value_or(present.dtype()));
      require_equal(present.shape(), shape);
      dtype = present.dtype();
    }
  }
  require(!dtype || dtype == input.dtype() || dtype == arithmetic_type(input.dtype()));
  return dtype.value_or(input.dtype());
}

Value wide(const Operand& operand) { return widened(operand.value()); }

Value incoming_gradient(const Operand& grad, const Operand& input) {
  require(grad.dtype() == input.dtype());
  require_equal(grad.shape(), input.shape());
  return wide(grad);
}

Layout suggested_layout(const Operand& input) {
  return layout_of(suggested_format(input), input.rank());
}

Results masked(Results gradients, const OutputMask& wanted) {
  for (int i = 0; i < count_of(gradients); ++i) {
    if (!wanted[i]) {
      gradients[i] = {};
    }
  }
  return gradients;
}

struct Standardized {
  Value centred;
  Value mean;
  Value inverse_deviation;
};

Standardized standardize(const Value& x, const Reduction& rows, double eps) {
  const Value mean = rows.mean(x);
  const Value centred = x - rows.spread(mean);
  return {centred, mean, rsqrt(rows.mean(squared(centred)) + float_parameter(eps, x.dtype()))};
}

Reduction trailing_dims(const Operand& input, const Shape& normalized_shape) {
  const int first = input.rank() - count_of(normalized_shape);
  require(!normalized_shape.empty() && first >= 0 && !surely_equal(product(normalized_shape), 0));
  require_equal(ArrayRef<Size>(input.shape()).drop_front(first), normalized_shape);
  return {input.shape(), dims_between(first, input.rank()), /*keepdim=*/true};
}

Results layer_norm(const Operand& input, const Shape& normalized_shape,
                   const OptionalOperand& weight, const OptionalOperand& bias, double eps) {
  const Reduction rows = trailing_dims(input, normalized_shape);
  const DType dtype = parameter_type(input, normalized_shape, {&weight, &bias});
  const auto [centred, mean, inverse_deviation] = standardize(wide(input), rows, eps);
  Value y = centred * rows.spread(inverse_deviation);
  if (weight) {
    y = y * wide(*weight);
  }
  if (bias) {
    y = y + wide(*bias);
  }
  return {cast(y, input.dtype()), rows.result(mean, dtype), rows.result(inverse_deviation, dtype)};
}
LOWER(layer_norm, "native_layer_norm");

Results layer_norm_backward(const Operand& grad, const Operand& input,
                            const Shape& normalized_shape, const Operand& mean,
                            const Operand& inverse_deviation, const OptionalOperand& weight,
                            const OptionalOperand& bias, const OutputMask& wanted) {
  const Reduction rows = trailing_dims(input, normalized_shape);
  const DType dtype = parameter_type(input, normalized_shape, {&weight, &bias});
  require((weight || !wanted[1]) && (bias || !wanted[2]));
  const Value dy = incoming_gradient(grad, input);
  const int first = rows.dims().front();
  const auto statistic = [&](const Operand& saved) {
    const ArrayRef<Size> outer = ArrayRef<Size>(input.shape()).take_front(first);
    require_equal(saved.numel(), product(outer));
    return rows.spread(reshape(saved.as(dy.dtype()), outer));
  };
  const Value scale = statistic(inverse_deviation);
  const Value standard = (wide(input) - statistic(mean)) * scale;
  const Value weighted = weight ? dy * wide(*weight) : dy;
  const Value dx = scale * (weighted - rows.spread(rows.mean(weighted)) -
                            standard * rows.spread(rows.mean(weighted * standard)));
  const Reduction columns(input.shape(), dims_between(0, first));
  return masked({cast(dx, input.dtype()), cast(columns.sum(dy * standard), dtype),
                 cast(columns.sum(dy), dtype)},
                wanted);
}
LOWER(layer_norm_backward, "native_layer_norm_backward");

/// The groups of an input [batch, channels, spatial...]. Statistics pass through [batch, channels],
/// since splitting the input's own channels would leave vectors as short as a group.
class Groups {
 public:
  Groups(const Operand& input, const Size& batch, const Size& channels, const Size& area,
         int64_t groups)
      : shape_(input.shape()), groups_(groups) {
    require(input.rank() >= 2 && groups > 0 && surely_equal(mod(channels, groups), 0));
    require_equal(input.size(0), batch);
    require_equal(input.size(1), channels);
    require_equal(product(ArrayRef<Size>(shape_).drop_front(2)), area);
    require(!surely_equal(channels * area, 0));
  }

  Reduction planes() const { return {shape_, dims_between(2, count_of(shape_))}; }

  /// From sums over planes to means over groups.
  Value mean(const Value& sums) const {
    const Value total = reduce(reshape(sums, {shape_[0], groups_, members()}), Combiner::Sum, {2});
    return total / cast(size_value(members() * planes().count()), sums.dtype());
  }

  Value per_channel(const Value& per_group) const {
    return gather(per_group, {0, -1}, {iota(shape_[1]) / size_value(members())},
                  {shape_[0], shape_[1]});
  }

  Value spread(const Value& per_group) const { return planes().spread(per_channel(per_group)); }

 private:
  Size members() const { return floor_div(shape_[1], groups_); }

  Shape shape_;
  int64_t groups_;
};

Results group_norm(const Operand& input, const OptionalOperand& weight, const OptionalOperand& bias,
                   const Size& batch, const Size& channels, const Size& area, int64_t group_count,
                   double eps) {
  const Groups groups(input, batch, channels, area, group_count);
  const DType dtype = parameter_type(input, {channels}, {&weight, &bias});
  const Reduction planes = groups.planes();
  const Value mean = groups.mean(planes.sum(wide(input)));
  const Value centred = wide(input) - groups.spread(mean);
  const Value inverse_deviation =
      rsqrt(groups.mean(planes.sum(squared(centred))) + float_parameter(eps, mean.dtype()));
  const Value scale = groups.per_channel(inverse_deviation);
  Value y = centred * planes.spread(weight ? scale * wide(*weight) : scale);
  if (bias) {
    y = y + broadcast_in_dims(wide(*bias), y.shape(), {1});
  }
  return {{cast(y, input.dtype()), suggested_layout(input)},
          cast(mean, dtype),
          cast(inverse_deviation, dtype)};
}
LOWER(group_norm, "native_group_norm");

Results group_norm_backward(const Operand& grad, const Operand& input, const Operand& mean,
                            const Operand& inverse_deviation, const OptionalOperand& weight,
                            const Size& batch, const Size& channels, const Size& area,
                            int64_t group_count, const OutputMask& wanted) {
  const Groups groups(input, batch, channels, area, group_count);
  const DType dtype = parameter_type(input, {channels}, {&weight});
  require_equal(mean.shape(), {batch, group_count});
  require_equal(inverse_deviation.shape(), mean.shape());
  const Reduction planes = groups.planes();

  const Value dy = incoming_gradient(grad, input);
  const Value centred = wide(input) - groups.spread(mean.as(dy.dtype()));
  const Value scale = inverse_deviation.as(dy.dtype());
  const Value channel_scale = groups.per_channel(scale);
  const Value total = planes.sum(dy);
  const Value overlap = planes.sum(dy * centred) * channel_scale;
  const auto weighted = [&](const Value& x) { return weight ? x * wide(*weight) : x; };
  const Value dx = dy * planes.spread(weighted(channel_scale)) -
                   centred * groups.spread(groups.mean(weighted(overlap)) * scale * scale) -
                   groups.spread(groups.mean(weighted(total)) * scale);
  const auto over_batch = [&](const Value& x) {
    return cast(reduce(x, Combiner::Sum, {0}), dtype);
  };
  return masked(
      {{cast(dx, input.dtype()), suggested_layout(input)}, over_batch(overlap), over_batch(total)},
      wanted);
}
LOWER(group_norm_backward, "native_group_norm_backward");

Reduction all_but(const Operand& input, int dim) {
  Dims dims = dims_between(0, input.rank());
  dims.erase(dims.begin() + dim);
  return {input.shape(), dims};
}

Reduction over_batch(const Operand& input) {
  require(input.rank() >= 2 && input.numel() != 0);
  return all_but(input, 1);
}

void update_running(const Operand& running, const Value& latest, double momentum,
                    const Reduction& batch) {
  const DType dtype = latest.dtype();
  const Value before = running.as(dtype);
  const Value after =
      float_parameter(momentum, dtype) * latest + float_parameter(1 - momentum, dtype) * before;
  running.assign(select(eq(size_value(batch.count()), 0), before, after));
}

Value inverse_running_deviation(const Operand& variance, double eps) {
  const Value x = wide(variance);
  return rsqrt(x + float_parameter(eps, x.dtype()));
}

Results batch_norm(const Operand& input, const OptionalOperand& weight, const OptionalOperand& bias,
                   const OptionalOperand& running_mean, const OptionalOperand& running_variance,
                   bool training, double momentum, double eps) {
  const Reduction batch = over_batch(input);
  const DType dtype =
      parameter_type(input, {input.size(1)}, {&weight, &bias, &running_mean, &running_variance});
  const bool has_running = running_mean && running_variance;
  require(has_running || (training && !running_mean && !running_variance));
  const Value x = wide(input);
  Value mean;
  Value inverse_deviation;
  if (training) {
    require(eps > 0);
    const Moments moments = batch_moments(x, batch);
    const DType precise = moments.mean.dtype();
    mean = cast(moments.mean, x.dtype());
    inverse_deviation = cast(rsqrt(moments.variance + float_parameter(eps, precise)), x.dtype());
    if (has_running) {
      const Value count = batch.count(precise);
      update_running(*running_mean, moments.mean, momentum, batch);
      update_running(*running_variance, moments.variance * (count / (count - 1)), momentum, batch);
    }
  } else {
    mean = wide(*running_mean);
    inverse_deviation = inverse_running_deviation(*running_variance, eps);
  }
  const Value scale = weight ? inverse_deviation * wide(*weight) : inverse_deviation;
  Value y = (x - batch.spread(mean)) * batch.spread(scale);
  if (bias) {
    y = y + batch.spread(wide(*bias));
  }
  const auto saved = [&](const Value& statistic) {
    return training ? cast(statistic, dtype) : zeros({0}, dtype);
  };
  return {{cast(y, input.dtype()), suggested_layout(input)}, saved(mean), saved(inverse_deviation)};
}
LOWER(batch_norm, "native_batch_norm", "_native_batch_norm_legit");

Results batch_norm_without_running(const Operand& input, const OptionalOperand& weight,
                                   const OptionalOperand& bias, bool training, double momentum,
                                   double eps) {
  return batch_norm(input, weight, bias, std::nullopt, std::nullopt, training, momentum, eps);
}
LOWER(batch_norm_without_running, "_native_batch_norm_legit.no_stats");

Results batch_norm_without_training(const Operand& input, const OptionalOperand& weight,
                                    const OptionalOperand& bias, const Operand& running_mean,
                                    const Operand& running_variance, double momentum, double eps) {
  return batch_norm(input, weight, bias, running_mean, running_variance, false, momentum, eps);
}
LOWER(batch_norm_without_training, "_native_batch_norm_legit_no_training");

Results batch_norm_backward(const Operand& grad, const Operand& input,
                            const OptionalOperand& weight, const OptionalOperand& running_mean,
                            const OptionalOperand& running_variance,
                            const OptionalOperand& saved_mean,
                            const OptionalOperand& saved_inverse_deviation, bool training,
                            double eps, const OutputMask& wanted) {
  const Reduction batch = over_batch(input);
  const OptionalOperand& mean = training ? saved_mean : running_mean;
  const OptionalOperand& spread = training ? saved_inverse_deviation : running_variance;
  if (!mean || !spread) {
    decline();
  }
  const DType dtype = parameter_type(input, {input.size(1)}, {&weight, &mean, &spread});
  const Value inverse_deviation =
      training ? wide(*spread) : inverse_running_deviation(*spread, eps);
  const Value dy = incoming_gradient(grad, input);
  const Value centred = wide(input) - batch.spread(wide(*mean));
  const Value total = batch.sum(dy);
  const Value overlap = batch.sum(dy * centred) * inverse_deviation;
  Value dx = dy;
  if (training) {
    const Value count = batch_count(batch, dy.dtype());
    dx = dy - batch.spread(total / count) -
         centred * batch.spread(overlap * inverse_deviation / count);
  }
  dx = dx * batch.spread(weight ? inverse_deviation * wide(*weight) : inverse_deviation);
  return masked({{cast(dx, input.dtype()), suggested_layout(input)},
                 cast(overlap, dtype),
                 cast(total, dtype)},
                wanted);
}
LOWER(batch_norm_backward, "native_batch_norm_backward", "batch_norm_backward");

Results batch_norm_with_update(const Operand& input, const OptionalOperand& weight,
                               const OptionalOperand& bias, const Operand& running_mean,
                               const Operand& running_variance, double momentum, double eps) {
  Results results =
      batch_norm(input, weight, bias, running_mean, running_variance, true, momentum, eps);
  results.emplace_back(zeros({0}, DType::U8));
  return results;
}
LOWER(batch_norm_with_update, "_batch_norm_with_update");

Reduction weight_slices(const Operand& direction, const Operand& magnitude, int64_t dim) {
  require(is_float(direction.dtype()) && magnitude.dtype() == direction.dtype());
  require(direction.rank() > 0 && (dim == 0 || dim == direction.rank() - 1));
  require_equal(magnitude.numel(), direction.size(static_cast<int>(dim)));
  return all_but(direction, static_cast<int>(dim));
}

Results weight_norm(const Operand& direction, const Operand& magnitude, int64_t dim) {
  const Reduction slices = weight_slices(direction, magnitude, dim);
  const Value v = wide(direction);
  const Value norm = sqrt(slices.sum(squared(v)));
  const Value scale = reshape(wide(magnitude), norm.shape()) / norm;
  return {cast(v * slices.spread(scale), direction.dtype()), reshape(norm, magnitude.shape())};
}
LOWER(weight_norm, "_weight_norm_interface");

Results weight_norm_backward(const Operand& grad, const Operand& direction,
                             const Operand& magnitude, const Operand& norms, int64_t dim) {
  const Reduction slices = weight_slices(direction, magnitude, dim);
  require_equal(norms.numel(), magnitude.numel());
  const Value dw = incoming_gradient(grad, direction);
  const Value v = wide(direction);
  const Value norm = flatten(norms.as(v.dtype()));
  const Value dg = slices.sum(dw * v) / norm;
  const Value scale = flatten(wide(magnitude)) / norm;
  const Value dv = dw * slices.spread(scale) - v * slices.spread(scale * dg / norm);
  return {cast(dv, direction.dtype()), reshape(cast(dg, magnitude.dtype()), magnitude.shape())};
}
LOWER(weight_norm_backward, "_weight_norm_interface_backward");

}  // namespace
}  // namespace bellows
