#include <cmath>

#include "bellows/torch/ops/formulas.h"
#include "bellows/torch/ops/pointwise.h"

// The fused optimizers, and the operators of GradScaler. They run at every step, so what all
// parameters share is recorded once. Each optimizer has a second name, under which `capture` passes
// its hyperparameters as tensors.

namespace bellows {
namespace {

using Tensors = std::vector<Operand>;
using OptionalOperand = std::optional<Operand>;

Value only_element(const Operand& operand, DType dtype) {
  require(operand.numel() == 1);
  return reshape(operand.as(dtype), {});
}

/// What the fused optimizers have in common: tensors of one dtype, gradients that may be scaled,
/// and writes that an overflow calls off.
class Update {
 public:
  Update(const Tensors& parameters, std::initializer_list<const Tensors*> companions,
         const OptionalOperand& grad_scale, const OptionalOperand& found_inf) {
    require(!parameters.empty() && is_float(parameters.front().dtype()));
    stored_ = parameters.front().dtype();
    for (const Tensors* list : companions) {
      if (list != nullptr) {
        require_like(*list, parameters);
      }
    }
    require_like(parameters, parameters);
    if (grad_scale) {
      grad_scale_ = only_element(*grad_scale, dtype());
    }
    if (found_inf) {
      is_skipped_ = eq(only_element(*found_inf, DType::F32), 1);
    }
  }

  DType dtype() const { return arithmetic_type(stored_); }
  Value number(const Operand& number) const { return only_element(number, dtype()); }
  /// Null for 0, where eager leaves the term out.
  Value number_unless_zero(const Operand& number) const {
    return number.host_value() == 0.0 ? Value() : this->number(number);
  }
  /// These two are worked out precisely, and on the host if they can be.
  Value one_minus(const Operand& number) const {
    const auto known = number.host_value();
    return known ? float_parameter(1 - *known, dtype()) : cast(1 - precise(number), dtype());
  }
  Value logarithm(const Operand& number) const {
    const auto known = number.host_value();
    return known ? float_parameter(std::log(*known), dtype()) : cast(log(precise(number)), dtype());
  }
  Value precise(const Operand& number) const {
    return number.as(precise_type(number.dtype() == DType::F64 ? DType::F64 : dtype()));
  }
  Value read(const Operand& tensor) const { return tensor.as(dtype()); }

  void write(const Operand& tensor, const Value& value) const {
    tensor.assign(is_skipped_ ? select(is_skipped_, read(tensor), value) : value);
  }

  /// The direction of ascent. The gradient is left unscaled, as in eager.
  Value gradient(const Operand& grad, bool maximize, const Value& parameter,
                 const Value& weight_decay) const {
    Value value = read(grad);
    if (grad_scale_) {
      value = value / grad_scale_;
      write(grad, value);
    }
    if (maximize) {
      value = -value;
    }
    return weight_decay ? value + parameter * weight_decay : value;
  }

 private:
  void require_like(const Tensors& list, const Tensors& parameters) const {
    require(list.size() == parameters.size());
    for (size_t i = 0; i < list.size(); ++i) {
      require(list[i].dtype() == stored_ && surely_equal(list[i].shape(), parameters[i].shape()));
    }
  }

  DType stored_;
  Value grad_scale_;
  Value is_skipped_;
};

template <bool IsDecoupled>
void adam(const Tensors& parameters, const Tensors& grads, const Tensors& means,
          const Tensors& squares, const Tensors& peak_squares, const Tensors& steps,
          const Operand& learning_rate, const Operand& beta1, const Operand& beta2,
          const Operand& weight_decay, const Operand& eps, bool amsgrad, bool maximize,
          const OptionalOperand& grad_scale, const OptionalOperand& found_inf) {
  require(steps.size() == parameters.size() && (amsgrad || peak_squares.empty()));
  require(beta1.host_value().value_or(0) >= 0 && beta2.host_value().value_or(0) >= 0);
  const Update update(parameters, {&grads, &means, &squares, amsgrad ? &peak_squares : nullptr},
                      grad_scale, found_inf);
  const Value rate = only_element(learning_rate, update.dtype());
  const Value decay = update.number_unless_zero(weight_decay);
  const Value shrinkage = IsDecoupled && decay ? 1 - rate * decay : Value();
  const Value mean_kept = update.number(beta1);
  const Value mean_gain = update.one_minus(beta1);
  const Value square_kept = update.number(beta2);
  const Value square_gain = update.one_minus(beta2);
  const Value log_beta1 = update.logarithm(beta1);
  const Value log_beta2 = update.logarithm(beta2);
  const Value margin = update.number(eps);

  for (size_t i = 0; i < parameters.size(); ++i) {
    // expm1 gives beta^step - 1 to full precision without F64.
    const Value step = only_element(steps[i], update.dtype());
    const Value descent = rate / expm1(step * log_beta1);
    const Value correction = sqrt(-expm1(step * log_beta2));

    const Value parameter = update.read(parameters[i]);
    const Value grad =
        update.gradient(grads[i], maximize, parameter, IsDecoupled ? Value() : decay);
    const Value mean = update.read(means[i]) * mean_kept + mean_gain * grad;
    Value square = update.read(squares[i]) * square_kept + square_gain * grad * grad;
    update.write(means[i], mean);
    update.write(squares[i], square);
    if (amsgrad) {
      square = maximum(update.read(peak_squares[i]), square);
      update.write(peak_squares[i], square);
    }
    update.write(parameters[i], (shrinkage ? parameter * shrinkage : parameter) +
                                    descent * mean / (sqrt(square) / correction + margin));
  }
}
LOWER(adam<false>, "_fused_adam_", "_fused_adam_.tensor_lr", "bellows::_fused_adam_");
LOWER(adam<true>, "_fused_adamw_", "_fused_adamw_.tensor_lr", "bellows::_fused_adamw_");

void sgd(const Tensors& parameters, const Tensors& grads, const Tensors& velocities,
         const Operand& weight_decay, const Operand& momentum, const Operand& learning_rate,
         const Operand& dampening, bool nesterov, bool maximize, bool is_first_step,
         const OptionalOperand& grad_scale, const OptionalOperand& found_inf) {
  const bool has_momentum = momentum.host_value() != 0.0;
  require(has_momentum || velocities.empty());
  const Update update(parameters, {&grads, has_momentum ? &velocities : nullptr}, grad_scale,
                      found_inf);
  const Value rate = only_element(learning_rate, update.dtype());
  const Value decay = update.number_unless_zero(weight_decay);
  const Value kept = update.number(momentum);
  const Value gain = update.one_minus(dampening);

  for (size_t i = 0; i < parameters.size(); ++i) {
    const Value parameter = update.read(parameters[i]);
    Value direction = update.gradient(grads[i], maximize, parameter, decay);
    if (has_momentum) {
      const Value velocity =
          is_first_step ? direction : update.read(velocities[i]) * kept + direction * gain;
      update.write(velocities[i], velocity);
      direction = nesterov ? direction + kept * velocity : velocity;
    }
    update.write(parameters[i], parameter - rate * direction);
  }
}
LOWER(sgd, "_fused_sgd_", "_fused_sgd_.tensor_lr", "bellows::_fused_sgd_");

void adagrad(const Tensors& parameters, const Tensors& grads, const Tensors& totals,
             const Tensors& steps, const Operand& learning_rate, const Operand& rate_decay,
             const Operand& weight_decay, const Operand& eps, bool maximize,
             const OptionalOperand& grad_scale, const OptionalOperand& found_inf) {
  require(steps.size() == parameters.size());
  const Update update(parameters, {&grads, &totals}, grad_scale, found_inf);
  const Value first_rate = only_element(learning_rate, update.dtype());
  const Value slowing = update.number(rate_decay);
  const Value decay = update.number_unless_zero(weight_decay);
  const Value margin = update.number(eps);

  for (size_t i = 0; i < parameters.size(); ++i) {
    const Value rate = first_rate / (1 + (only_element(steps[i], update.dtype()) - 1) * slowing);
    const Value parameter = update.read(parameters[i]);
    const Value grad = update.gradient(grads[i], maximize, parameter, decay);
    const Value total = update.read(totals[i]) + squared(grad);
    update.write(totals[i], total);
    update.write(parameters[i], parameter - rate * grad / (sqrt(total) + margin));
  }
}
LOWER(adagrad, "_fused_adagrad_", "_fused_adagrad_.tensor_lr", "bellows::_fused_adagrad_");

void check_and_unscale(const Tensors& grads, const Operand& found_inf,
                       const Operand& inverse_scale) {
  require(found_inf.dtype() == DType::F32 && inverse_scale.dtype() == DType::F32);
  const Value factor = only_element(inverse_scale, DType::F32);
  Value found = only_element(found_inf, DType::F32);
  for (const Operand& grad : grads) {
    require(is_float(grad.dtype()));
    const Value x = widened(grad.value());
    found = select(reduce_all(is_finite(x), Combiner::Min), found, 1);
    grad.assign(x * cast(factor, x.dtype()));
  }
  found_inf.assign(reshape(found, found_inf.shape()));
}
LOWER(check_and_unscale, "_amp_foreach_non_finite_check_and_unscale_");

Value update_scale(const Operand& self, const Operand& tracker, const Operand& found_inf,
                   double growth, double backoff, int64_t interval) {
  require(self.dtype() == DType::F32 && found_inf.dtype() == DType::F32);
  require(tracker.dtype() == DType::I32);
  const Value scale = only_element(self, DType::F32);
  const auto scaled = [&](double factor) {
    const DType precise = precise_type(DType::F32);
    return cast(cast(scale, precise) * float_parameter(factor, precise), DType::F32);
  };
  const Value overflowed = only_element(found_inf, DType::Bool);
  const Value streak = only_element(tracker, DType::I64) + 1;
  const Value is_due = eq(streak, size_value(interval));
  const Value grown = scaled(growth);
  tracker.assign(reshape(select(overflowed | is_due, 0, streak), tracker.shape()));
  const Value next =
      select(overflowed, scaled(backoff), select(is_due & is_finite(grown), grown, scale));
  return reshape(next, self.shape());
}
LOWER(update_scale, "_amp_update_scale_");

}  // namespace
}  // namespace bellows
