#include "bellows/backends/pjrt/emit/sizes.h"

#include <algorithm>

namespace bellows::pjrt {
namespace {

Tensor floor_divide(const Tensor& a, const Tensor& b) {
  const Tensor zero = a.function->integer(0);
  const Tensor rounds_up = both(compare("NE", a % b, zero), (a ^ b) < zero);
  return select(equal(b, zero), zero, a / b - convert(rounds_up, DType::I64));
}

}  // namespace

Sizes::Sizes(Function& function, const Program& program, const Padding& padding,
             std::function<Tensor(const SizeTerm&)> leaf)
    : function_(function),
      program_(program),
      padding_(padding),
      leaf_(std::move(leaf)),
      values_(program.sizes.size()) {}

std::optional<int64_t> Sizes::fixed(int term) const {
  if (!padding_.is_fixed[term]) return std::nullopt;
  return padding_.ranges[term].low;
}

Tensor Sizes::value(int term) {
  if (!values_[term]) {
    const auto known = fixed(term);
    values_[term] = known ? function_.integer(*known) : compute(program_.sizes[term]);
  }
  return values_[term];
}

Tensor Sizes::compute(const SizeTerm& term) {
  if (!is_operation(term)) return leaf_(term);
  const Tensor left = value(term.left);
  const Tensor right = value(term.right);
  switch (term.kind) {
    case SizeTerm::Add:
      return left + right;
    case SizeTerm::Mul:
      return left * right;
    case SizeTerm::FloorDiv:
      return floor_divide(left, right);
    case SizeTerm::Min:
      return minimum(left, right);
    case SizeTerm::Max:
      return maximum(left, right);
    default:
      return convert(
          compare(term.kind == SizeTerm::IsZero ? "EQ" : "LE", left, function_.integer(0)),
          DType::I64);
  }
}

Tensor Sizes::length(PaddedDim padded_dim, DType dtype) {
  return padded_dim.is_padded() ? convert(value(padded_dim.term), dtype)
                                : function_.integer(padded_dim.capacity, dtype);
}

Tensor Sizes::within(PaddedDim padded_dim, ArrayRef<int64_t> shape, int dim) {
  if (!padded_dim.is_padded() && padded_dim.capacity >= shape[dim]) return {};
  const DType dtype = index_type(std::max(shape[dim], padded_dim.capacity));
  const Tensor positions = function_.iota({shape[dim]}, 0, dtype);
  return broadcast(positions < length(padded_dim, dtype), shape, {dim});
}

Tensor Sizes::mask(const Tensor& x, ArrayRef<PaddedDim> padded_dims, ArrayRef<int> dims,
                   const Tensor& fill) {
  Tensor is_real;
  for (const int dim : dims) is_real = both(is_real, within(padded_dims[dim], x.shape, dim));
  return is_real ? select(is_real, x, fill) : x;
}

Tensor Sizes::mask(const Tensor& x, ArrayRef<PaddedDim> padded_dims, const Tensor& fill) {
  return mask(x, padded_dims, dim_range(0, x.rank()), fill);
}

}  // namespace bellows::pjrt
