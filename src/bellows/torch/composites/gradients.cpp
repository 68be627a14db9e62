// Operators whose stock gradient formula forces a size.

#include <ATen/ops/cumsum.h>
#include <torch/csrc/autograd/custom_function.h>

#include "bellows/torch/composites/attention.h"
#include "bellows/torch/composites/families.h"

namespace bellows {
namespace {

using at::Tensor;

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
  if (has_symbolic_sizes(self) && self.requires_grad() && c10::GradMode::is_enabled() &&
      !self._fw_grad(0).defined())
    return RunningSum::apply(self, dim, dtype);
  // The key of another back end leads to the stock autograd kernel, which goes on below autograd.
  static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("aten::cumsum", "");
  static const auto stock = op.getComputedKernelForDispatchKey(c10::DispatchKey::AutogradCPU);
  std::vector<c10::IValue> stack{self, dim, dtype};
  stock.callBoxed(op, keys, &stack);
  return std::move(stack.back()).toTensor();
}

}  // namespace

void register_gradient_composites(torch::Library& library) {
  library.impl("cumsum", TORCH_FN(cumsum));
  register_attention_gradient(library);
}

}  // namespace bellows
