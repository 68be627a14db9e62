#include <numbers>

#include "bellows/torch/ops/formulas.h"
#include "bellows/torch/ops/pointwise.h"

namespace bellows {
namespace {

template <Value (*Apply)(const Value&)>
Result activation(const Operand& self) {
  const auto op = Pointwise::of_floats({&self});
  return op.result(Apply(op(self)));
}

// `saved` is the activation's input or its result, whichever autograd keeps.
template <Value (*Apply)(const Value& grad, const Value& saved)>
Result gradient(const Operand& grad, const Operand& saved) {
  const auto op = Pointwise::of_floats({&grad, &saved});
  return op.result(Apply(op(grad), op(saved)));
}

Value sigmoid_backward(const Value& grad, const Value& y) { return grad * (1 - y) * y; }
LOWER(gradient<sigmoid_backward>, "sigmoid_backward");

Value tanh_backward(const Value& grad, const Value& y) { return grad * (1 - squared(y)); }
LOWER(gradient<tanh_backward>, "tanh_backward");

Result relu(const Operand& self) {
  require(self.dtype() != DType::Bool);
  const Pointwise op({&self});
  return op.result(maximum(op(self), 0));
}
LOWER(relu, "relu");

Result threshold(const Operand& self, const Operand& limit, const Operand& replacement) {
  require(self.dtype() != DType::Bool);
  const Pointwise op({&self});
  const Value x = op(self);
  return op.result(select(x <= op.coefficient(limit), op.rounded_coefficient(replacement), x));
}
LOWER(threshold, "threshold");

Result threshold_backward(const Operand& grad, const Operand& self, const Operand& limit) {
  const Pointwise op({&self, &grad});
  require(op.dtype() != DType::Bool);
  return op.result(select(op(self) <= op.coefficient(limit), 0, op(grad)));
}
LOWER(threshold_backward, "threshold_backward");

Result leaky_relu(const Operand& self, const Operand& slope) {
  const auto op = Pointwise::of_floats({&self});
  const Value x = op(self);
  return op.result(select(x > 0, x, x * op.coefficient(slope)));
}
LOWER(leaky_relu, "leaky_relu");

Result leaky_relu_backward(const Operand& grad, const Operand& saved, const Operand& slope,
                           bool is_result) {
  require(!is_result || host_number(slope) >= 0);
  const auto op = Pointwise::of_floats({&saved, &grad});
  const Value dy = op(grad);
  return op.result(select(op(saved) > 0, dy, dy * op.coefficient(slope)));
}
LOWER(leaky_relu_backward, "leaky_relu_backward");

Result prelu(const Operand& self, const Operand& weight) {
  require(self.dtype() == weight.dtype());
  const auto op = Pointwise::of_floats({&self, &weight});
  const Value x = op(self);
  return {op.result(select(x > 0, x, x * op(weight))).value, layout_like(self)};
}
LOWER(prelu, "_prelu_kernel");

Results prelu_backward(const Operand& grad, const Operand& self, const Operand& weight) {
  require(self.dtype() == weight.dtype() && self.dtype() == grad.dtype());
  const auto op = Pointwise::of_floats({&self, &weight, &grad});
  const Value x = op(self);
  const Value dy = op(grad);
  const Value passes = x > 0;
  return {op.result(select(passes, dy, op(weight) * dy)), op.result(select(passes, 0, x * dy))};
}
LOWER(prelu_backward, "_prelu_kernel_backward");

constexpr double kInverseRootOfTwo = std::numbers::sqrt2 / 2;
constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;

Value gelu_tanh(const Value& x) { return tanh(kRootOfTwoOverPi * (x + kGeluCubic * (x * x * x))); }

Result gelu(const Operand& self, std::string_view approximate) {
  require(approximate == "none" || approximate == "tanh");
  const auto op = Pointwise::of_floats({&self});
  const Value x = op(self);
  const Value step = approximate == "tanh" ? gelu_tanh(x) : erf(x * kInverseRootOfTwo);
  return op.result(0.5 * x * (1 + step));
}
LOWER(gelu, "gelu");

Result gelu_backward(const Operand& grad, const Operand& self, std::string_view approximate) {
  require(approximate == "none" || approximate == "tanh");
  const auto op = Pointwise::of_floats({&grad, &self});
  const Value x = op(self);
  if (approximate == "tanh") {
    const Value step = gelu_tanh(x);
    const Value inner_slope = kRootOfTwoOverPi * (1 + 3 * kGeluCubic * squared(x));
    return op.result(op(grad) * (0.5 * (1 + step) + 0.5 * x * (1 - squared(step)) * inner_slope));
  }
  const Value distribution = 0.5 * (1 + erf(x * kInverseRootOfTwo));
  const Value density = kRootOfTwoOverPi / 2 * exp(-0.5 * squared(x));
  return op.result(op(grad) * (distribution + x * density));
}
LOWER(gelu_backward, "gelu_backward");

// Written with the sigmoid that the gradient needs too.
Value silu(const Value& x) { return x * sigmoid(x); }
LOWER(activation<silu>, "silu");

Value silu_backward(const Value& grad, const Value& x) {
  const Value gate = sigmoid(x);
  return grad * gate * (1 + x * (1 - gate));
}
LOWER(gradient<silu_backward>, "silu_backward");

Value mish_gate(const Value& x) { return tanh(log1p(exp(x))); }

Value mish(const Value& x) { return x * mish_gate(x); }
LOWER(activation<mish>, "mish");

Value mish_backward(const Value& grad, const Value& x) {
  const Value gate = mish_gate(x);
  return grad * (gate + x * sigmoid(x) * (1 - squared(gate)));
}
LOWER(gradient<mish_backward>, "mish_backward");

// Large inputs pass through unchanged: exp would overflow.
Result softplus(const Operand& self, const Operand& beta, const Operand& limit) {
  const auto op = Pointwise::of_floats({&self});
  const Value x = op(self);
  const Value sharpness = op.coefficient(beta);
  const Value scaled = x * sharpness;
  return op.result(select(scaled > op.coefficient(limit), x, log1p(exp(scaled)) / sharpness));
}
LOWER(softplus, "softplus");

Result softplus_backward(const Operand& grad, const Operand& self, const Operand& beta,
                         const Operand& limit) {
  const auto op = Pointwise::of_floats({&grad, &self});
  const Value dy = op(grad);
  const Value scaled = op(self) * op.coefficient(beta);
  const Value odds = exp(scaled);
  return op.result(select(scaled > op.coefficient(limit), dy, dy * odds / (odds + 1)));
}
LOWER(softplus_backward, "softplus_backward");

Result elu(const Operand& self, const Operand& alpha, const Operand& scale,
           const Operand& input_scale) {
  const auto op = Pointwise::of_floats({&self});
  const Value x = op(self);
  const Value slope = op.coefficient(scale);
  const Value depth = op.coefficient(alpha) * slope;
  return op.result(select(x < 0, expm1(x * op.coefficient(input_scale)) * depth, x * slope));
}
LOWER(elu, "elu");

Result celu(const Operand& self, const Operand& alpha) {
  const double depth = host_number(alpha);
  require(depth != 0);
  return elu(self, alpha, Operand::of_number(1.0), Operand::of_number(1 / depth));
}
LOWER(celu, "celu");

Result elu_backward(const Operand& grad, const Operand& alpha, const Operand& scale,
                    const Operand& input_scale, bool is_result, const Operand& saved) {
  require(!is_result || host_number(alpha) >= 0);
  const auto op = Pointwise::of_floats({&grad, &saved});
  const Value x = op(saved);
  const Value slope = op.coefficient(scale);
  const Value depth = op.coefficient(alpha) * slope;
  const Value rate = op.coefficient(input_scale);
  const Value height = is_result ? x + depth : depth * exp(x * rate);
  return op.result(op(grad) * select(x <= 0, rate * height, slope));
}
LOWER(elu_backward, "elu_backward");

Result hardtanh(const Operand& self, const Operand& low, const Operand& high) {
  require(self.dtype() != DType::Bool);
  require(self.dtype() != DType::U8 || (host_number(low) >= 0 && host_number(high) >= 0));
  const Pointwise op({&self});
  const Value raised = maximum(op(self), op.rounded_coefficient(low));
  return {op.result(minimum(raised, op.rounded_coefficient(high))).value, layout_like(self)};
}
LOWER(hardtanh, "hardtanh");

Result hardtanh_backward(const Operand& grad, const Operand& self, const Operand& low,
                         const Operand& high) {
  const auto op = Pointwise::of_floats({&grad, &self});
  const Value x = op(self);
  return op.result(select((x <= op.coefficient(low)) | (x >= op.coefficient(high)), 0, op(grad)));
}
LOWER(hardtanh_backward, "hardtanh_backward");

Value ramp_to_six(const Value& x) { return minimum(maximum(x + 3, 0), 6); }

Value hardsigmoid(const Value& x) { return ramp_to_six(x) / 6; }
LOWER(activation<hardsigmoid>, "hardsigmoid");

Value hardsigmoid_backward(const Value& grad, const Value& x) {
  return select(abs(x) < 3, grad * (1.0 / 6), 0);
}
LOWER(gradient<hardsigmoid_backward>, "hardsigmoid_backward");

Value hardswish(const Value& x) { return x * ramp_to_six(x) / 6; }
LOWER(activation<hardswish>, "hardswish");

Value hardswish_backward(const Value& grad, const Value& x) {
  return select(x <= -3, 0, select(x < 3, grad * (x / 3 + 0.5), grad));
}
LOWER(gradient<hardswish_backward>, "hardswish_backward");

Result shrink_backward(const Operand& grad, const Operand& self, const Operand& width) {
  const auto op = Pointwise::of_floats({&grad, &self});
  return op.result(select(abs(op(self)) <= op.rounded_coefficient(width), 0, op(grad)));
}
LOWER(shrink_backward, "hardshrink_backward", "softshrink_backward");

Result hardshrink(const Operand& self, const Operand& width) {
  return shrink_backward(self, self, width);
}
LOWER(hardshrink, "hardshrink");

Result softshrink(const Operand& self, const Operand& width) {
  const auto op = Pointwise::of_floats({&self});
  require(host_number(width) >= 0 && host_number(width) <= largest_finite(op.dtype()));
  const Value x = op(self);
  const Value step = op.coefficient(width);
  return op.result(select(x > step, x - step, select(x < -step, x + step, x * 0)));
}
LOWER(softshrink, "softshrink");

Results log_sigmoid_forward(const Operand& self) {
  require(is_float(self.dtype()));
  const Value x = widened(self.value());
  return {cast(log_sigmoid(x), self.dtype()), cast(exp(-abs(x)), self.dtype())};
}
LOWER(log_sigmoid_forward, "log_sigmoid_forward");

Result log_sigmoid_backward(const Operand& grad, const Operand& self, const Operand& buffer) {
  require(grad.dtype() == self.dtype() && buffer.dtype() == self.dtype());
  const auto op = Pointwise::of_floats({&grad, &self, &buffer});
  const Value odds = op(buffer);
  const Value lesser = odds / (1 + odds);
  return op.result(select(op(self) < 0, 1 - lesser, lesser) * op(grad));
}
LOWER(log_sigmoid_backward, "log_sigmoid_backward");

struct GatedHalves {
  int dim;
  Value signal;
  Value gate;
};

GatedHalves split_for_gating(const Operand& self, int64_t given_dim) {
  require(self.rank() > 0 && is_float(self.dtype()));
  const int dim = wrap_dim(given_dim, self.rank());
  require_size(is_equal(mod(self.size(dim), 2), 0), ErrorKind::Runtime,
               "Halving dimension must be even, but dimension {} is size {}",
               {dim, self.size(dim)});
  const Size half = floor_div(self.size(dim), 2);
  const Value x = widened(self.value());
  return {dim, slice(x, dim, 0, half), sigmoid(slice(x, dim, half, half))};
}

Result glu(const Operand& self, int64_t dim) {
  const GatedHalves halves = split_for_gating(self, dim);
  return {cast(halves.signal * halves.gate, self.dtype()), layout_like(self)};
}
LOWER(glu, "glu");

Value glu_backward(const Operand& grad, const Operand& self, int64_t given_dim) {
  require(grad.dtype() == self.dtype());
  const auto [dim, signal, gate] = split_for_gating(self, given_dim);
  require_equal(grad.shape(), signal.shape());
  const Value of_signal = widened(grad.value()) * gate;
  const Value of_gate = of_signal * (1 - gate) * signal;
  const Value joined = concat({cast(of_signal, self.dtype()), cast(of_gate, self.dtype())}, dim);
  return reshape(joined, self.shape());
}
LOWER(glu_backward, "glu_backward");

}  // namespace
}  // namespace bellows
