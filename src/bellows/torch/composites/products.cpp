// `matmul` over counts. The stock code of PyTorch 2.11 reads plain sizes for any batch.

#include <ATen/ops/_unsafe_view.h>
#include <ATen/ops/matmul_native.h>

#include "bellows/torch/composites/broadcasting.h"
#include "bellows/torch/composites/families.h"

namespace bellows {
namespace {

using at::Tensor;
using Sizes = std::vector<c10::SymInt>;

c10::SymInt product_of(const Sizes& sizes) {
  c10::SymInt product = 1;
  for (const c10::SymInt& size : sizes) product *= size;
  return product;
}

Sizes joined(Sizes batch, c10::SymIntArrayRef inner) {
  batch.insert(batch.end(), inner.begin(), inner.end());
  return batch;
}

// A batch times one matrix or vector is a single product, with the batch folded into its rows.
Tensor folded_product(const Tensor& batch, const Tensor& other) {
  const Sizes rows = batch.sym_sizes().slice(0, batch.dim() - 1).vec();
  const Tensor matrix = batch.reshape_symint({product_of(rows), batch.sym_size(-1)});
  const Tensor result = other.dim() == 1 ? matrix.mv(other) : matrix.mm(other);
  return at::_unsafe_view_symint(result, joined(rows, result.sym_sizes().slice(1)));
}

Tensor batched_product(const Tensor& a, const Tensor& b, const Sizes& batch) {
  const auto as_matrices = [&](const Tensor& tensor) {
    const c10::SymIntArrayRef matrix = tensor.sym_sizes().slice(tensor.dim() - 2);
    return tensor.expand_symint(joined(batch, matrix))
        .reshape_symint(joined({product_of(batch)}, matrix));
  };
  const Tensor result = as_matrices(a).bmm(as_matrices(b));
  return at::_unsafe_view_symint(result, joined(batch, result.sym_sizes().slice(1)));
}

Tensor matmul_over_counts(const Tensor& a, const Tensor& b) {
  const auto is_dense = [](const Tensor& x) { return x.dim() > 0 && x.layout() == c10::kStrided; };
  if ((a.dim() <= 2 && b.dim() <= 2) || !is_dense(a) || !is_dense(b)) {
    return at::native::matmul(a, b);
  }
  Shape shapes[] = {shape_of(a), shape_of(b)};
  if (is_static(shapes[0]) && is_static(shapes[1])) return at::native::matmul(a, b);
  if (b.dim() <= 2) return folded_product(a, b);
  if (a.dim() == 1) return folded_product(b.mT(), a);
  // In a batched product, the gradient of `a` would first be made for each matrix of the batch.
  if (a.dim() == 2 && a.requires_grad()) return folded_product(b.mT(), a.mT()).mT().contiguous();
  // So would that of a batch of one, which eager takes for a matrix too.
  if (a.dim() == 3 && b.dim() == 3) {
    if (shapes[0][0] == Size(1) && a.requires_grad()) return matmul_over_counts(a.squeeze(0), b);
    if (shapes[1][0] == Size(1) && b.requires_grad()) return matmul_over_counts(a, b.squeeze(0));
  }
  for (Shape& shape : shapes) shape.pop_back_n(2);
  const std::optional<Shape> batch = settle_broadcast(shapes);
  return batch ? batched_product(a, b, sizes_of(*batch)) : at::native::matmul(a, b);
}

}  // namespace

void register_product_composites(torch::Library& library) {
  library.impl("matmul", TORCH_FN(matmul_over_counts));
}

}  // namespace bellows
