#include "bellows/torch/device/numerics.h"

#include <ATen/Context.h>

namespace bellows {
namespace {

// `set_float32_matmul_precision` writes these two settings. Its own getter raises once a script has
// set one of them directly.
MatmulPrecision matmul_precision(const at::Context& context) {
  const auto of = [&](at::Float32Backend backend) {
    return context.float32Precision(backend, at::Float32Op::MATMUL);
  };
  if (of(at::Float32Backend::CUDA) != at::Float32Precision::TF32) return MatmulPrecision::Highest;
  return of(at::Float32Backend::MKLDNN) == at::Float32Precision::BF16 ? MatmulPrecision::Medium
                                                                      : MatmulPrecision::High;
}

}  // namespace

Numerics current_numerics() {
  const at::Context& context = at::globalContext();
  return {matmul_precision(context), context.deterministicAlgorithms()};
}

}  // namespace bellows
