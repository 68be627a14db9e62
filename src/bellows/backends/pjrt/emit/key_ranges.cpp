#include "bellows/backends/pjrt/emit/key_ranges.h"

#include <algorithm>

namespace bellows::pjrt {
namespace {

Padded offsets_of(const OpContext& op, AttentionOperand side) {
  const auto attrs = op.attrs<AttentionAttrs>();
  Padded offsets =
      op.operand(side == kKey ? attrs.key_offsets_operand() : attrs.query_offsets_operand());
  offsets.tensor = convert(offsets.tensor, DType::I32);
  return offsets;
}

Tensor length_of(const OpContext& op, AttentionOperand side) {
  return op.sizes.length(op.operand(side).padded_dims[kPosition], DType::I32);
}

}  // namespace

int64_t offsets_capacity(const OpContext& op) { return offsets_of(op, kQuery).tensor.shape[0]; }

Tensor sequence_of(const OpContext& op, AttentionOperand side, const Tensor& positions) {
  const auto index = [&](int64_t value) { return op.function.integer(value, DType::I32); };
  const Padded offsets = offsets_of(op, side);
  const Tensor starts = op.sizes.mask(offsets.tensor, offsets.padded_dims, index(INT32_MAX));
  const int rank = positions.rank();
  Lengths pairs = positions.shape;
  pairs.push_back(starts.shape[0]);
  const Tensor each_start = broadcast(starts, pairs, {rank});
  const Tensor has_started = each_start <= broadcast(positions, pairs, dim_range(0, rank));
  const Tensor next = reduce(convert(has_started, DType::I32), Combiner::Sum, {rank});
  Tensor is_inside = next < op.sizes.length(offsets.padded_dims[0], DType::I32);
  is_inside = both(is_inside, positions < length_of(op, side));
  return select(is_inside, next, index(0)) - index(1);
}

Lengths query_blocks(const OpContext& op) {
  const int64_t queries = op.tensor(kQuery).shape[kPosition];
  const int64_t block =
      has_key_window(op.instruction) ? kQueryBlock : std::max<int64_t>(queries, 1);
  return {(queries + block - 1) / block, block};
}

KeyRanges find_key_ranges(const OpContext& op, const Lengths& blocks) {
  Function& function = op.function;
  const Tensor query_offsets = offsets_of(op, kQuery).tensor;
  const Tensor key_offsets = offsets_of(op, kKey).tensor;
  const Tensor positions = reshape(function.iota({element_count(blocks)}, 0, DType::I32), blocks);
  const Tensor zero = function.integer(0, DType::I32);
  const Tensor one = function.integer(1, DType::I32);
  const Tensor sequence = sequence_of(op, kQuery, positions);
  const Tensor is_inside = zero <= sequence;

  const Tensor begin = gather(key_offsets, {0}, {sequence});
  Tensor end = gather(key_offsets, {0}, {sequence + one});
  if (op.attrs<AttentionAttrs>().is_causal) {
    end = minimum(end, begin + (positions - gather(query_offsets, {0}, {sequence})) + one);
  }
  const Tensor keys = length_of(op, kKey);
  return {select(is_inside, maximum(begin, zero), keys),
          select(is_inside, minimum(end, keys), zero)};
}

Tensor emit_key_span(const OpContext& op) {
  const KeyRanges ranges = find_key_ranges(op, query_blocks(op));
  const Tensor first_key = ranges.first_key();
  const Tensor longest = reduce(ranges.end_of_keys() - first_key, Combiner::Max, {0});
  return maximum(convert(longest, DType::I64), op.function.integer(0));
}

}  // namespace bellows::pjrt
