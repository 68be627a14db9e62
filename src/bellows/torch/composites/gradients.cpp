// Operators whose stock gradient formula forces a size, or reads a tensor on the host.

#include <ATen/Dispatch.h>
#include <ATen/ops/cummaxmin_backward_native.h>
#include <ATen/ops/cumprod_backward_native.h>
#include <ATen/ops/cumsum.h>
#include <ATen/ops/logcumsumexp.h>
#include <ATen/ops/where.h>
#include <llvm/ADT/StringRef.h>
#include <torch/csrc/autograd/custom_function.h>

#include <limits>
#include <numeric>

#include "bellows/torch/composites/attention.h"
#include "bellows/torch/composites/families.h"
#include "bellows/torch/tensor/boxed.h"

namespace bellows {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;

bool has_tangent(const Tensor& tensor) { return tensor._fw_grad(0).defined(); }

bool needs_gradient_over_count(const Tensor& self) {
  return has_symbolic_sizes(self) && self.requires_grad() && c10::GradMode::is_enabled() &&
         !has_tangent(self);
}

/// Puts the result in the place of the call's arguments.
bool finish(const c10::OperatorHandle& op, Stack& stack, Tensor result) {
  torch::jit::drop(stack, op.schema().arguments().size());
  stack.emplace_back(std::move(result));
  return true;
}

/// Offers each call to a function of ours, and gives those that it does not finish to PyTorch.
class BeforeStockAutograd final : public c10::OperatorKernel {
 public:
  using Attempt = bool (*)(const c10::OperatorHandle& op, Stack& stack);

  // The key of another back end leads to the stock autograd kernel, which goes on below autograd.
  BeforeStockAutograd(const c10::OperatorHandle& op, Attempt attempt)
      : attempt_(attempt),
        stock_(op.getComputedKernelForDispatchKey(c10::DispatchKey::AutogradCPU)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
    if (!attempt_(op, *stack)) stock_.callBoxed(op, keys, stack);
  }

 private:
  Attempt attempt_;
  c10::SafeKernelFunction stock_;
};

Tensor sum_from_the_end(const Tensor& x, int64_t dim) { return x.flip(dim).cumsum(dim).flip(dim); }

// The stock backward asks whether there is more than one element.
struct RunningSum : torch::autograd::Function<RunningSum> {
  static Tensor forward(AutogradContext* context, const Tensor& self, int64_t dim,
                        std::optional<c10::ScalarType> dtype) {
    context->saved_data["dim"] = dim;
    return at::cumsum(self, dim, dtype);
  }

  static std::vector<Tensor> backward(AutogradContext* context,
                                      const std::vector<Tensor>& gradients) {
    return {sum_from_the_end(gradients[0], context->saved_data["dim"].toInt()), {}, {}};
  }
};

bool cumsum(const c10::OperatorHandle& op, Stack& stack) {
  const auto arguments = arguments_of(op, stack);
  const Tensor& self = arguments[0].toTensor();
  return needs_gradient_over_count(self) &&
         finish(op, stack,
                RunningSum::apply(self, arguments[1].toInt(),
                                  arguments[2].toOptional<c10::ScalarType>()));
}

// The stock backward asks whether there are any elements.
struct LogRunningSum : torch::autograd::Function<LogRunningSum> {
  static Tensor forward(AutogradContext* context, const Tensor& self, int64_t dim) {
    Tensor result = at::logcumsumexp(self, dim);
    context->saved_data["dim"] = dim;
    context->save_for_backward({self, result});
    return result;
  }

  // Element j gets the sum of gradient[i] * exp(self[j] - result[i]) over i >= j. That is a running
  // sum of logarithms too, once for each sign of the gradient.
  static std::vector<Tensor> backward(AutogradContext* context,
                                      const std::vector<Tensor>& gradients) {
    const int64_t dim = context->saved_data["dim"].toInt();
    const std::vector<Tensor> saved = context->get_saved_variables();
    const Tensor& self = saved[0];
    const Tensor& result = saved[1];
    // Stands for log(0). Infinity would give NaN where the result is infinite too.
    const double lowest = AT_DISPATCH_FLOATING_TYPES_AND2(
        at::kBFloat16, at::kHalf, result.scalar_type(), "logcumsumexp_backward",
        [] { return static_cast<double>(std::numeric_limits<scalar_t>::lowest()); });
    const Tensor logarithms = gradients[0].abs().log();
    const auto share_of = [&](const Tensor& counts) {
      const Tensor terms = at::where(counts, logarithms, lowest).sub(result);
      return terms.flip(dim).logcumsumexp(dim).flip(dim).add(self).exp();
    };
    return {share_of(gradients[0].gt(0)).sub(share_of(gradients[0].lt(0))), {}};
  }
};

bool logcumsumexp(const c10::OperatorHandle& op, Stack& stack) {
  const auto arguments = arguments_of(op, stack);
  const Tensor& self = arguments[0].toTensor();
  return needs_gradient_over_count(self) && !self.is_complex() &&
         finish(op, stack, LogRunningSum::apply(self, arguments[1].toInt()));
}

// For `var` and its kin. Only where no dimension is named does the stock backward ask whether any
// degree of freedom is left. The two formulas agree unless the correction is above 1.
bool name_all_dims(const c10::OperatorHandle& op, Stack& stack) {
  const auto arguments = arguments_of(op, stack);
  const Tensor& self = arguments[0].toTensor();
  const c10::IValue& correction = arguments[2];
  const bool is_plain_number = correction.isInt() || correction.isDouble();
  if (arguments[1].isNone() && has_symbolic_sizes(self) && self.dim() > 0 &&
      (correction.isNone() || (is_plain_number && correction.toScalar().toDouble() <= 1))) {
    std::vector<int64_t> dims(self.dim());
    std::iota(dims.begin(), dims.end(), 0);
    arguments[1] = dims;
  }
  return false;
}

// Asks, in the stock code, whether there are any elements.
Tensor running_extreme_backward(const Tensor& gradient, const Tensor& input, const Tensor& indices,
                                int64_t dim) {
  if (!has_symbolic_sizes(input))
    return at::native::cummaxmin_backward(gradient, input, indices, dim);
  return input.new_zeros_symint(input.sym_sizes()).scatter_add(dim, indices, gradient);
}

// The stock code reads whether any element is 0. Before the first 0, an element can be divided out
// of the products. The first 0 gets the products that leave it out, and later elements get nothing.
// The derivative of this formula is wrong at a 0, so it does not serve where that may be wanted.
Tensor running_product_backward(const Tensor& gradient, const Tensor& input, int64_t dim,
                                const Tensor& output) {
  if (c10::GradMode::is_enabled() || has_tangent(input) || input.is_complex() || input.dim() == 0) {
    return at::native::cumprod_backward(gradient, input, dim, output);
  }
  const Tensor is_zero = input.eq(0);
  const Tensor zeros_so_far = is_zero.cumsum(dim);
  const Tensor is_before = zeros_so_far.eq(0);
  const Tensor has_one_zero = zeros_so_far.eq(1);
  const Tensor before =
      sum_from_the_end(at::where(is_before, gradient.mul(output), 0), dim).div(input);
  // The factors before the 0 are applied last, as in eager, so that infinities make the same NaNs.
  const Tensor is_after = has_one_zero.logical_and(is_zero.logical_not());
  const Tensor terms =
      at::where(is_after, input, 1).cumprod(dim).mul(at::where(has_one_zero, gradient, 0));
  const Tensor at_zero = terms.sum(dim, true).mul(at::where(is_before, input, 1).prod(dim, true));
  const Tensor result =
      at::where(is_before, before, at::where(is_zero.logical_and(has_one_zero), at_zero, 0));
  // A lone element passes its gradient on, even if it is not finite.
  const Tensor length = zeros_so_far.new_ones_symint({input.sym_size(dim)}).sum();
  return at::where(length.eq(1), gradient, result);
}

}  // namespace

void register_gradient_composites(torch::Library& library) {
  const auto precede = [&](const std::string& name, BeforeStockAutograd::Attempt attempt) {
    const auto [base, overload] = llvm::StringRef(name).split('.');
    const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(("aten::" + base.str()).c_str(),
                                                                   overload.str().c_str());
    library.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunctor(
                                   std::make_unique<BeforeStockAutograd>(op, attempt)));
  };
  precede("cumsum", cumsum);
  precede("logcumsumexp", logcumsumexp);
  for (const char* name :
       {"var.correction", "std.correction", "var_mean.correction", "std_mean.correction"}) {
    precede(name, name_all_dims);
  }
  library.impl("cummaxmin_backward", TORCH_FN(running_extreme_backward));
  library.impl("cumprod_backward", TORCH_FN(running_product_backward));
  register_attention_gradient(library);
}

}  // namespace bellows
