#include "bellows/torch/composites/broadcasting.h"

#include <ATen/ops/broadcast_tensors_native.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/cosine_similarity_native.h>
#include <ATen/ops/diff_native.h>
#include <ATen/ops/einsum_native.h>
#include <ATen/ops/take_along_dim_native.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>
#include <torch/library.h>

#include <functional>
#include <map>

#include "bellows/torch/lowering/lowered_call.h"
#include "bellows/torch/lowering/rules.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/sym_nodes.h"

namespace bellows {
namespace {

using at::Tensor;

std::vector<Tensor> broadcast_tensors(at::TensorList tensors) {
  std::vector<Shape> shapes;
  for (const Tensor& tensor : tensors) shapes.push_back(shape_of(tensor));
  const std::optional<Shape> common = settle_broadcast(shapes);
  if (!common) return at::native::broadcast_tensors(tensors);
  const std::vector<c10::SymInt> sizes = sizes_of(*common);
  std::vector<Tensor> results;
  for (size_t i = 0; i < tensors.size(); ++i) {
    results.push_back(shapes[i] == *common ? tensors[i] : tensors[i].expand_symint(sizes));
  }
  return results;
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, int64_t dim, double eps) {
  settle_broadcast({shape_of(a), shape_of(b)});
  return at::native::cosine_similarity(a, b, dim, eps);
}

// The shape that both have outside of `dim`, where it is 1.
std::optional<Shape> settle_other_dims(const Tensor& self, const Tensor& indices,
                                       std::optional<int64_t> dim) {
  if (!dim || self.dim() != indices.dim() || *dim < -self.dim() || *dim >= self.dim()) return {};
  Shape shapes[] = {shape_of(self), shape_of(indices)};
  for (Shape& shape : shapes) shape[c10::maybe_wrap_dim(*dim, self.dim())] = 1;
  return settle_broadcast(shapes);
}

// The stock code of PyTorch 2.11 asks whether each size is 1.
Tensor take_along_dim(const Tensor& self, const Tensor& indices, std::optional<int64_t> dim) {
  const std::optional<Shape> others = settle_other_dims(self, indices, dim);
  if (!dim || !others || is_static(*others) || indices.scalar_type() != c10::kLong) {
    return at::native::take_along_dim(self, indices, dim);
  }
  const int64_t along = c10::maybe_wrap_dim(*dim, self.dim());
  const auto expanded = [&](const Tensor& tensor) {
    std::vector<c10::SymInt> sizes = sizes_of(*others);
    sizes[along] = tensor.sym_size(along);
    return tensor.expand_symint(sizes);
  };
  return expanded(self).gather(along, expanded(indices).remainder(self.sym_size(along)));
}

Tensor& take_along_dim_out(const Tensor& self, const Tensor& indices, std::optional<int64_t> dim,
                           Tensor& out) {
  settle_other_dims(self, indices, dim);
  return at::native::take_along_dim_out(self, indices, dim, out);
}

// The stock code reads plain sizes.
Tensor masked_select_backward(const Tensor& gradient, const Tensor& input, const Tensor& mask) {
  const Tensor expanded = broadcast_tensors({input, mask})[0];
  return expanded.new_zeros_symint(expanded.sym_sizes()).masked_scatter(mask, gradient);
}

// The stock code asks whether there are as many elements as rounds.
Tensor diff(const Tensor& self, int64_t rounds, int64_t dim, const std::optional<Tensor>& before,
            const std::optional<Tensor>& after) {
  std::vector<Tensor> parts;
  for (const std::optional<Tensor>& part : {before, std::optional(self), after}) {
    if (part && part->defined()) parts.push_back(*part);
  }
  const auto fits = [&](const Tensor& part) { return part.dim() == self.dim(); };
  const auto is_plain = [](const Tensor& part) { return is_static(shape_of(part)); };
  if (rounds < 1 || self.dim() == 0 || !llvm::all_of(parts, fits) ||
      llvm::all_of(parts, is_plain)) {
    return at::native::diff(self, rounds, dim, before, after);
  }
  Tensor result = parts.size() == 1 ? self : at::cat(parts, dim);
  rounds = std::min(rounds, std::max<int64_t>(to_size(result.sym_size(dim)).range().high, 1));
  for (int64_t round = 0; round < rounds; ++round) {
    const Tensor later = result.slice(dim, 1);
    const Tensor earlier = result.slice(dim, 0, -1);
    result = result.scalar_type() == c10::kBool ? later.logical_xor(earlier) : later.sub(earlier);
  }
  return result;
}

// Sizes meet where they have one letter, and in the ellipses.
Tensor einsum(std::string_view equation, at::TensorList operands, at::OptionalIntArrayRef path) {
  std::string inputs(equation.substr(0, equation.find("->")));
  std::erase(inputs, ' ');
  std::map<char, std::vector<Shape>> by_label;
  llvm::StringRef rest = inputs;
  for (const Tensor& operand : operands) {
    llvm::StringRef labels;
    std::tie(labels, rest) = rest.split(',');
    const auto [before, after] = labels.split("...");
    const Shape shape = shape_of(operand);
    if (before.size() + after.size() > shape.size()) break;
    for (size_t i = 0; i < before.size(); ++i) by_label[before[i]].push_back({shape[i]});
    for (size_t i = 0; i < after.size(); ++i) {
      by_label[after[i]].push_back({shape[shape.size() - after.size() + i]});
    }
    by_label['.'].emplace_back(shape.begin() + before.size(), shape.end() - after.size());
  }
  for (const auto& [label, shapes] : by_label) settle_broadcast(shapes);
  return at::native::einsum(equation, operands, path);
}

}  // namespace

Shape shape_of(const Tensor& tensor) {
  Shape shape;
  for (const c10::SymInt& size : tensor.sym_sizes()) shape.push_back(to_size(size));
  return shape;
}

std::vector<c10::SymInt> sizes_of(const Shape& shape) {
  std::vector<c10::SymInt> sizes;
  for (const Size& size : shape) sizes.push_back(to_sym_int(size));
  return sizes;
}

bool is_static(const Shape& shape) { return llvm::all_of(shape, std::mem_fn(&Size::is_static)); }

std::optional<Shape> settle_broadcast(ArrayRef<Shape> shapes) {
  // Most shapes are the same, which takes no lock to see.
  if (!shapes.empty() && llvm::all_equal(shapes)) return shapes.front();
  Shape common;
  try {
    with_graph([&] {
      for (const Shape& shape : shapes) common = broadcast_shapes(common, shape);
    });
  } catch (const Declined&) {
    return std::nullopt;
  }
  return common;
}

void register_broadcasting_composites(torch::Library& library) {
  library.impl("broadcast_tensors", TORCH_FN(broadcast_tensors));
  library.impl("cosine_similarity", TORCH_FN(cosine_similarity));
  library.impl("take_along_dim", TORCH_FN(take_along_dim));
  library.impl("take_along_dim.out", TORCH_FN(take_along_dim_out));
  library.impl("masked_select_backward", TORCH_FN(masked_select_backward));
  library.impl("diff", TORCH_FN(diff));
  library.impl("einsum", TORCH_FN(einsum));
}

}  // namespace bellows
