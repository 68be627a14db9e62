#include <utility>

#include "bellows/backends/pjrt/emit/primitives.h"

namespace bellows::pjrt {
namespace {

// Integers in the order of the values, with both zeros equal and every NaN greatest.
Tensor sort_keys(const Tensor& x) {
  if (x.dtype == DType::I64) return x;
  if (!is_float(x.dtype)) return convert(x, DType::I32);
  Function& function = *x.function;
  const DType real = arithmetic_type(x.dtype);
  const DType integer = real == DType::F32 ? DType::I32 : DType::I64;
  const Tensor bits = reinterpret(convert(x, real), integer);
  const Tensor magnitude = binary("and", bits, function.constant(highest_bits(integer), integer));
  const Tensor is_negative = bits < function.integer(0, integer);
  const Tensor key = select(is_negative, unary("negate", magnitude), magnitude);
  const Tensor is_number = magnitude <= function.constant(highest_bits(real), integer);
  return select(is_number, key, function.constant(highest_bits(integer), integer));
}

// XLA has kernels for this only on floats, so each I32 key becomes one that is as far from the top.
Tensor first_sorting_positions(const Tensor& keys, int64_t count) {
  const Tensor low_bits = keys.function->constant(highest_bits(DType::I32), DType::I32);
  const Tensor reversed = unary("not", keys);
  const Tensor bits =
      select(reversed < keys.function->integer(0, DType::I32), reversed ^ low_bits, reversed);
  Lengths shape = keys.shape;
  const int64_t length = std::exchange(shape.back(), count);
  const Tensor rows = reshape(bits, {element_count(keys.shape) / length, length});
  return reshape(top_positions(reinterpret(rows, DType::F32), count), shape);
}

}  // namespace

Tensor emit_reduce(const OpContext& op) {
  const auto [combiner, dims] = op.attrs<ReduceAttrs>();
  const Padded& x = op.operand(0);
  const Tensor identity = identity_of(op.function, combiner, x.tensor.dtype);
  return reduce(op.sizes.mask(x.tensor, x.padded_dims, dims, identity), combiner, dims);
}

// Numbers the true elements with a running count, and writes each one's position to its number.
Tensor emit_nonzero(const OpContext& op) {
  Function& function = op.function;
  const Lengths& shape = op.tensor(0).shape;
  const int64_t total = element_count(shape);
  if (total == 0) return broadcast(op.zero(), op.shape);
  const DType dtype = index_type(total);
  const Tensor is_true = reshape(op.zero_padded(0, op.operand(0).padded_dims), {total});
  const Tensor counts = scan(convert(is_true, dtype), Combiner::Sum, 0);
  const Tensor counted = select(is_true, counts, function.integer(0, dtype));
  const Tensor numbers = counted - function.integer(1, dtype);
  const Tensor none = broadcast(function.integer(0, dtype), {op.shape[1]});
  Tensor rest =
      scatter(none, function.iota({total}, 0, dtype), {0}, {numbers}, Combiner::Replace, true);

  SmallVector<Tensor> rows(shape.size());
  rest = reshape(rest, {1, op.shape[1]});
  for (int dim = count_of(shape) - 1; dim > 0; --dim) {
    const Tensor length = function.integer(shape[dim], dtype);
    rows[dim] = rest % length;
    rest = rest / length;
  }
  rows[0] = rest;
  return resize(convert(concatenate(rows, 0), DType::I64), op.shape);
}

Tensor emit_arg_sort(const OpContext& op) {
  const Padded& x = op.operand(0);
  Tensor keys = sort_keys(x.tensor);
  if (op.attrs<ArgSortAttrs>().is_descending) keys = unary("not", keys);
  // Where the padding ties with a true element, stability still puts it last.
  const Tensor greatest = op.function.constant(highest_bits(keys.dtype), keys.dtype);
  keys = op.sizes.mask(keys, x.padded_dims, {keys.rank() - 1}, greatest);
  const int64_t length = keys.shape.back();
  const bool keeps_few =
      op.shape.back() < length && keys.dtype == DType::I32 && index_type(length) == DType::I32;
  const Tensor positions =
      keeps_few ? first_sorting_positions(keys, op.shape.back()) : sorting_positions(keys);
  return resize(convert(positions, DType::I64), op.shape);
}

// A GPU has one faster mode, TF32, which is the default there. A TPU has two.
Multiplication OpContext::multiplication() const {
  const MatmulPrecision wanted = instruction.numerics.precision;
  const DType factors = tensor(0).dtype;
  if (is_narrow_float(factors)) return {instruction.dtype, "DEFAULT"};
  if (factors == DType::F64 || wanted == MatmulPrecision::Highest) return {factors, "HIGHEST"};
  return {factors,
          wanted == MatmulPrecision::High && platform != Platform::Cuda ? "HIGH" : "DEFAULT"};
}

Tensor emit_matmul(const OpContext& op) {
  const int last = op.instruction.rank() - 1;
  const PaddedDim summed =
      tighter(op.operand(0).padded_dims[last], op.operand(1).padded_dims[last - 1]);
  // Both sides are masked, since zero times NaN is NaN.
  const auto prepare = [&](int index, int dim) {
    PaddedShape padded_dims = op.padded_dims;
    padded_dims[dim] = summed;
    const Tensor resized = resize(op.tensor(index), capacities_of(padded_dims));
    return op.sizes.mask(resized, padded_dims, {dim}, op.function.integer(0, resized.dtype));
  };
  const Tensor left = prepare(0, last);
  const Tensor right = prepare(1, last - 1);
  const Dims batch = dim_range(0, last - 1);
  return dot(left, right, batch, batch, last, last - 1, op.multiplication());
}

}  // namespace bellows::pjrt
