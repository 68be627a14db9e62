#include "bellows/runtime/recording/selections.h"
#include "bellows/torch/ops/formulas.h"
#include "bellows/torch/ops/loss_reduction.h"
#include "bellows/torch/ops/pointwise.h"
#include "bellows/torch/ops/reduction.h"

namespace bellows {
namespace {

using OptionalOperand = std::optional<Operand>;

Value count_as(ArrayRef<Size> shape, DType dtype) {
  return cast(size_value(product(shape)), dtype);
}

Result reduced_loss(const Pointwise& op, const Value& terms, int64_t reduction) {
  require_known(reduction);
  Result each = op.result(terms);
  if (reduction == kNone) {
    return each;
  }
  const Value total = reduce_all(widened(each.value), Combiner::Sum);
  return cast(reduction == kMean ? total / count_as(op.shape(), total.dtype()) : total, op.dtype());
}

/// The iteration of a loss's backward operator, whose result has the input's shape.
Pointwise backward_of(const Operand& grad, const Operand& self, const Operand& target) {
  require(grad.dtype() == self.dtype() && target.dtype() == self.dtype());
  auto op = Pointwise::of_floats({&self, &target, &grad});
  require_equal(op.shape(), self.shape());
  return op;
}

Value gradient_of_terms(const Pointwise& op, const Operand& grad, int64_t reduction) {
  const Value dy = op(grad);
  return reduction == kMean ? dy / count_as(op.shape(), dy.dtype()) : dy;
}

Result mse_loss(const Operand& self, const Operand& target, int64_t reduction) {
  const auto op = Pointwise::of_floats({&self, &target});
  return reduced_loss(op, squared(op(self) - op(target)), reduction);
}
LOWER(mse_loss, "mse_loss");

Value mse_loss_backward(const Operand& grad, const Operand& self, const Operand& target,
                        int64_t reduction) {
  const Pointwise op = backward_of(grad, self, target);
  return op.result((op(self) - op(target)) * (2 * gradient_of_terms(op, grad, reduction))).value;
}
LOWER(mse_loss_backward, "mse_loss_backward");

Result smooth_l1_loss(const Operand& self, const Operand& target, int64_t reduction, double beta) {
  require(beta >= 0);
  const auto op = Pointwise::of_floats({&self, &target});
  const Value error = abs(op(self) - op(target));
  const Value knee = float_parameter(beta, error.dtype());
  return reduced_loss(op, select(error < knee, 0.5 * error * error / knee, error - 0.5 * knee),
                      reduction);
}
LOWER(smooth_l1_loss, "smooth_l1_loss");

Value smooth_l1_loss_backward(const Operand& grad, const Operand& self, const Operand& target,
                              int64_t reduction, double beta) {
  const Pointwise op = backward_of(grad, self, target);
  const Value error = op(self) - op(target);
  const Value knee = float_parameter(beta, error.dtype());
  const Value slope = select(error <= -knee, -1, select(error >= knee, 1, error / knee));
  return op.result(slope * gradient_of_terms(op, grad, reduction)).value;
}
LOWER(smooth_l1_loss_backward, "smooth_l1_loss_backward");

Result huber_loss(const Operand& self, const Operand& target, int64_t reduction, double delta) {
  require(delta > 0 && self.dtype() == target.dtype());
  const auto op = Pointwise::of_floats({&self, &target});
  const Value error = abs(op(self) - op(target));
  const Value knee = float_parameter(delta, error.dtype());
  return reduced_loss(op, select(error < knee, 0.5 * error * error, knee * (error - 0.5 * knee)),
                      reduction);
}
LOWER(huber_loss, "huber_loss");

Value huber_loss_backward(const Operand& grad, const Operand& self, const Operand& target,
                          int64_t reduction, double delta) {
  const Pointwise op = backward_of(grad, self, target);
  const Value error = op(self) - op(target);
  const Value knee = float_parameter(delta, error.dtype());
  const Value slope = minimum(maximum(error, -knee), knee);
  return op.result(slope * gradient_of_terms(op, grad, reduction)).value;
}
LOWER(huber_loss_backward, "huber_loss_backward");

Pointwise over_pairs(const Operand& self, const Operand& target) {
  require(self.dtype() == target.dtype());
  require_equal(self.shape(), target.shape());
  return Pointwise::of_floats({&self, &target});
}

Result soft_margin_loss(const Operand& self, const Operand& target, int64_t reduction) {
  const Pointwise op = over_pairs(self, target);
  return reduced_loss(op, log1p(exp(-op(self) * op(target))), reduction);
}
LOWER(soft_margin_loss, "soft_margin_loss");

Result soft_margin_loss_backward(const Operand& grad, const Operand& self, const Operand& target,
                                 int64_t reduction) {
  const Pointwise op = backward_of(grad, self, target);
  const Value label = op(target);
  const Value odds = exp(-label * op(self));
  return op.result(-label * odds / (1 + odds) * gradient_of_terms(op, grad, reduction));
}
LOWER(soft_margin_loss_backward, "soft_margin_loss_backward");

Value weight_of_terms(const Pointwise& op, const Operand& weight) {
  require(result_type({&weight}) <= op.dtype());
  return expand_to(weight.as(arithmetic_type(op.dtype())), op.shape());
}

Value weighted(const Pointwise& op, const Value& terms, const OptionalOperand& weight) {
  return weight ? terms * weight_of_terms(op, *weight) : terms;
}

Value checked_probability(const Value& x, const char* message) {
  return checked(x, reduce_all((x >= 0) & (x <= 1), Combiner::Min), ErrorKind::Runtime, message);
}

Result binary_cross_entropy(const Operand& self, const Operand& target,
                            const OptionalOperand& weight, int64_t reduction) {
  constexpr double kLeastLogarithm = -100;
  const Pointwise op = over_pairs(self, target);
  const Value p = checked_probability(op(self), "all elements of input should be between 0 and 1");
  const Value label =
      checked_probability(op(target), "all elements of target should be between 0 and 1");
  const Value terms =
      (label - 1) * maximum(log1p(-p), kLeastLogarithm) - label * maximum(log(p), kLeastLogarithm);
  return reduced_loss(op, weighted(op, terms, weight), reduction);
}
LOWER(binary_cross_entropy, "binary_cross_entropy");

Result binary_cross_entropy_backward(const Operand& grad, const Operand& self,
                                     const Operand& target, const OptionalOperand& weight,
                                     int64_t reduction) {
  constexpr double kLeastVariance = 1e-12F;
  const Pointwise op = backward_of(grad, self, target);
  const Value p = op(self);
  const Value dy = gradient_of_terms(op, grad, reduction);
  return op.result(
      weighted(op, dy * (p - op(target)) / maximum((1 - p) * p, kLeastVariance), weight));
}
LOWER(binary_cross_entropy_backward, "binary_cross_entropy_backward");

// The result has the target's dtype and strides, whatever the input's are.
Result binary_cross_entropy_with_logits(const Operand& self, const Operand& target,
                                        const OptionalOperand& weight,
                                        const OptionalOperand& positive_weight, int64_t reduction) {
  require(is_float(self.dtype()));
  require_equal(self.shape(), target.shape());
  const auto op = Pointwise::of_floats({&target});
  const Value x = self.as(arithmetic_type(op.dtype()));
  const Value label = op(target);
  Value log_chance = log_sigmoid(x);
  if (positive_weight) {
    log_chance = log_chance * ((weight_of_terms(op, *positive_weight) - 1) * label + 1);
  }
  return reduced_loss(op, weighted(op, (1 - label) * x - log_chance, weight), reduction);
}
LOWER(binary_cross_entropy_with_logits, "binary_cross_entropy_with_logits");

/// The targets of a negative log likelihood, for scores [classes] or [batch, classes, spatial...].
struct Labels {
  int class_dim;
  Value is_ignored;
  /// 0 where ignored.
  Value classes;
  /// Null without class weights.
  Value weights;
};

Labels read_labels(const Operand& scores, const Operand& target, const OptionalOperand& weight,
                   const Size& ignored_class) {
  require(is_float(scores.dtype()));
  require(target.dtype() == DType::I64 || (target.dtype() == DType::U8 && scores.rank() <= 2));
  const int class_dim = scores.rank() == 1 ? 0 : 1;
  const Size& class_count = scores.size(class_dim);
  require(class_count != 0);
  Shape shape = scores.shape();
  shape.erase(shape.begin() + class_dim);
  Value given = target.as(DType::I64);
  if (shape.empty() && given.rank() == 1 && given.size(0) == 1) {
    given = reshape(given, {});
  }
  require_equal(given.shape(), shape);
  if (weight) {
    require(weight->dtype() == scores.dtype());
    require_equal(weight->shape(), {class_count});
  }

  const Value is_ignored = eq(given, size_value(ignored_class));
  const Value classes = checked_index(select(is_ignored, 0, given), class_count, Negatives::Refuse,
                                      ErrorKind::Index, "Target {} is out of bounds.");
  if (!weight) {
    return {class_dim, is_ignored, classes, {}};
  }
  return {class_dim, is_ignored, classes, widened(gather(weight->value(), {-1}, {classes}, shape))};
}

template <bool IsSpatial>
void require_score_rank(const Operand& scores) {
  require(IsSpatial ? scores.rank() == 4 : scores.rank() == 1 || scores.rank() == 2);
}

template <bool IsSpatial>
Results nll_loss(const Operand& self, const Operand& target, const OptionalOperand& weight,
                 int64_t reduction, const Size& ignored_class) {
  require_score_rank<IsSpatial>(self);
  require_known(reduction);
  const Labels labels = read_labels(self, target, weight, ignored_class);
  const DType dtype = self.dtype();
  Dims follows = dims_between(0, self.rank() - 1);
  follows.insert(follows.begin() + labels.class_dim, -1);
  const Value score =
      widened(gather(self.value(), follows, {labels.classes}, labels.classes.shape()));
  const Value terms = select(labels.is_ignored, 0, weight ? -score * labels.weights : -score);
  if (reduction == kNone && self.rank() > 1) {
    return {cast(terms, dtype), constant(0, dtype)};
  }
  const Value total = reduce_all(terms, Combiner::Sum);
  const Value total_weight = reduce_all(
      select(labels.is_ignored, 0, weight ? labels.weights : like(1, terms)), Combiner::Sum);
  return {cast(reduction == kMean ? total / total_weight : total, dtype),
          cast(total_weight, dtype)};
}
LOWER(nll_loss<false>, "nll_loss_forward");
LOWER(nll_loss<true>, "nll_loss2d_forward");

// A comparison, unlike a scatter, fuses into the gradient of the log-softmax that comes next.
template <bool IsSpatial>
Value nll_loss_backward(const Operand& grad, const Operand& self, const Operand& target,
                        const OptionalOperand& weight, int64_t reduction, const Size& ignored_class,
                        const Operand& total_weight) {
  require_score_rank<IsSpatial>(self);
  require_known(reduction);
  require(grad.dtype() == self.dtype() && total_weight.rank() == 0);
  const Labels labels = read_labels(self, target, weight, ignored_class);
  require_equal(grad.shape(), reduction == kNone ? labels.classes.shape() : Shape());
  Value slope = -widened(grad.value());
  if (reduction == kMean) {
    slope = slope / total_weight.as(slope.dtype());
  }
  slope = select(labels.is_ignored, 0, weight ? slope * labels.weights : slope);

  const Reduction rows(self.shape(), {labels.class_dim});
  const Size& class_count = self.size(labels.class_dim);
  const DType narrow = position_type(class_count);
  const Value each_class =
      broadcast_in_dims(cast(iota(class_count), narrow), self.shape(), {labels.class_dim});
  return select(eq(each_class, rows.spread(cast(labels.classes, narrow))),
                rows.spread(cast(slope, self.dtype())), 0);
}
LOWER(nll_loss_backward<false>, "nll_loss_backward");
LOWER(nll_loss_backward<true>, "nll_loss2d_backward");

}  // namespace
}  // namespace bellows
