#include <algorithm>
#include <limits>
#include <optional>

#include "bellows/backends/pjrt/emit/primitives.h"
#include "bellows/backends/pjrt/emit/rounding.h"
#include "bellows/ir/random.h"

// Jagged attention is dense attention over blocks: each block of consecutive queries meets a window
// of consecutive keys that holds all their sequences. The blocks stand in for the batch.

namespace bellows::pjrt {
namespace {

// Dimensions of the operands, and of the scores.
enum OperandDim : uint8_t { kBatch, kPosition, kHead, kDepth };
enum ScoreDim : uint8_t { kScoreBatch, kScoreHead, kScoreQuery, kScoreKey };

const Padded& offsets_of(const OpContext& op, AttentionOperand side) {
  const auto attrs = op.attrs<AttentionAttrs>();
  return op.operand(side == kKey ? attrs.key_offsets_operand() : attrs.query_offsets_operand());
}

// The sequence that holds each of these positions among the queries or the keys, or -1.
Tensor sequence_of(const OpContext& op, AttentionOperand side, const Tensor& positions) {
  Function& function = op.function;
  const Padded& offsets = offsets_of(op, side);
  const Tensor starts =
      op.sizes.mask(offsets.tensor, offsets.padded_dims, function.integer(kUnbounded));
  const int rank = positions.rank();
  Lengths pairs = positions.shape;
  pairs.push_back(starts.shape[0]);
  const Tensor each_start = broadcast(starts, pairs, {rank});
  const Tensor has_started = each_start <= broadcast(positions, pairs, dim_range(0, rank));
  const Tensor next = reduce(convert(has_started, DType::I64), Combiner::Sum, {rank});
  Tensor is_inside = next < op.sizes.length(offsets.padded_dims[0]);
  is_inside = both(is_inside, positions < op.sizes.length(op.operand(side).padded_dims[kPosition]));
  return select(is_inside, next, function.integer(0)) - function.integer(1);
}

// The keys that each query of a jagged attention sees, as [blocks, queries]: `begin` to `end`.
struct KeyRanges {
  Tensor begin;
  Tensor end;

  // For each block.
  Tensor first_key() const { return reduce(begin, Combiner::Min, {1}); }
  Tensor end_of_keys() const { return reduce(end, Combiner::Max, {1}); }
};

KeyRanges find_key_ranges(const OpContext& op) {
  Function& function = op.function;
  const Tensor& query_offsets = offsets_of(op, kQuery).tensor;
  const Tensor& key_offsets = offsets_of(op, kKey).tensor;
  const PaddedDim queries = op.operand(kQuery).padded_dims[kPosition];
  const int64_t block =
      has_key_window(op.instruction) ? kQueryBlock : std::max<int64_t>(queries.capacity, 1);
  const Lengths shape{(queries.capacity + block - 1) / block, block};
  const Tensor positions = reshape(function.iota({element_count(shape)}), shape);
  const Tensor zero = function.integer(0);
  const Tensor one = function.integer(1);
  const Tensor sequence = sequence_of(op, kQuery, positions);
  const Tensor is_inside = zero <= sequence;

  const Tensor begin = gather(key_offsets, {0}, {sequence});
  Tensor end = gather(key_offsets, {0}, {sequence + one});
  if (op.attrs<AttentionAttrs>().is_causal) {
    end = minimum(end, begin + (positions - gather(query_offsets, {0}, {sequence})) + one);
  }
  const Tensor keys = op.sizes.length(op.operand(kKey).padded_dims[kPosition]);
  return {select(is_inside, maximum(begin, zero), keys),
          select(is_inside, minimum(end, keys), zero)};
}

Tensor draw_uniform(const Tensor& seed, const Tensor& positions) {
  Function& function = *seed.function;
  const auto word = [&](uint64_t bits) { return function.constant(bits, DType::I64); };
  const auto shifted = [&](const Tensor& x, int count) {
    return binary("shift_right_logical", x, function.integer(count));
  };
  Tensor bits = seed + positions * word(kRandomStep);
  for (int round = 0; round < 3; ++round) {
    bits = bits ^ shifted(bits, kRandomShifts[round]);
    if (round < 2) bits = bits * word(kRandomMultipliers[round]);
  }
  const Tensor top = convert(shifted(bits, 40), DType::F32);
  return top * function.number(0x1p-24, DType::F32);
}

class AttentionWriter {
 public:
  AttentionWriter(const OpContext& op, int64_t key_window)
      : op_(op), attrs_(op.attrs<AttentionAttrs>()), function_(op.function), zero_(op.zero()) {
    const PaddedShape& query = op.operand(kQuery).padded_dims;
    const PaddedShape& key = op.operand(kKey).padded_dims;
    query_dims_ = query;
    key_dims_ = {query[kBatch], key[kPosition], query[kHead], query[kDepth]};
    value_dims_ = key_dims_;
    value_dims_[kDepth] = op.operand(kValue).padded_dims[kDepth];
    if (attrs_.has_offsets) {
      lay_out_blocks(key_window);
    } else {
      lay_out_batch();
    }
    query_ = by_query(kQuery, query_dims_);
    key_ = by_key(kKey, key_dims_);
    value_ = by_key(kValue, value_dims_);
    weights_ = within_sequences(softmax(scores()));
  }

  Tensor result() {
    result_shape_ = op_.shape;
    const Tensor finite_part = join_queries(over_keys(dropped(weights_), value_));
    if (!windows_) return finite_part;
    return finite_part + own_specials(kValue, value_dims_, kKey);
  }

  Tensor gradient(int operand) {
    result_shape_ = op_.tensor(operand).shape;
    PaddedShape padded_dims = query_dims_;
    padded_dims[kDepth] = value_dims_[kDepth];
    const int last = attrs_.result_gradient_operand();
    const Tensor incoming = by_query(last, padded_dims);
    if (operand == kValue) {
      const Tensor finite_part = join_keys(over_queries(dropped(weights_), incoming));
      return windows_ ? finite_part + own_specials(last, padded_dims, kQuery) : finite_part;
    }

    const Tensor of_weights = within_sequences(dropped(over_depth(incoming, value_)));
    const Tensor mean = along_keys(weights_ * of_weights, Combiner::Sum);
    const Tensor of_scores = within_sequences(weights_ * (of_weights - mean));

    const Tensor& scale = op_.tensor(kScale);
    const Tensor finite_part = operand == kQuery
                                   ? join_queries(over_keys(of_scores, key_) * scale)
                                   : join_keys(over_queries(of_scores, query_) * scale);
    if (!windows_) return finite_part;
    // An infinite query or key has a score whose gradient is 0 or NaN.
    return finite_part + zero_ * (operand == kQuery ? own_specials(kKey, key_dims_, kKey)
                                                    : own_specials(kQuery, query_dims_, kQuery));
  }

 private:
  void lay_out_batch() {
    shape_ = capacities_of(score_dims());
    query_positions_ = function_.iota(shape_, kScoreQuery);
    key_positions_ = function_.iota(shape_, kScoreKey);
    is_visible_ = op_.sizes.within(query_dims_[kPosition], shape_, kScoreQuery);
    is_visible_ = both(is_visible_, op_.sizes.within(key_dims_[kPosition], shape_, kScoreKey));
    if (attrs_.is_causal) is_visible_ = both(is_visible_, key_positions_ <= query_positions_);
  }

  void lay_out_blocks(int64_t key_window) {
    const KeyRanges ranges = find_key_ranges(op_);
    const Lengths& blocks = ranges.begin.shape;
    const bool is_windowed = has_key_window(op_.instruction);
    const Lengths windows{blocks[0], is_windowed ? key_window : key_dims_[kPosition].capacity};
    shape_ = {blocks[0], query_dims_[kHead].capacity, blocks[1], windows[1]};

    const Tensor first_key = broadcast(ranges.first_key(), windows, {0});
    windows_ = function_.iota(windows, 1);
    if (is_windowed) windows_ = windows_ + first_key;
    is_key_used_ = first_key <= windows_;
    is_key_used_ = both(is_key_used_, windows_ < broadcast(ranges.end_of_keys(), windows, {0}));
    is_query_used_ = ranges.begin < ranges.end;

    const auto per_query = [&](const Tensor& x) {
      return broadcast(x, shape_, {kScoreBatch, kScoreQuery});
    };
    query_positions_ = per_query(reshape(function_.iota({element_count(blocks)}), blocks));
    key_positions_ = broadcast(windows_, shape_, {kScoreBatch, kScoreKey});
    is_visible_ = per_query(ranges.begin) <= key_positions_;
    is_visible_ = both(is_visible_, key_positions_ < per_query(ranges.end));
  }

  PaddedShape score_dims() const {
    return {query_dims_[kBatch], query_dims_[kHead], query_dims_[kPosition], key_dims_[kPosition]};
  }

  Tensor only(const Tensor& is_used, const Tensor& x) const {
    return select(broadcast(is_used, x.shape, {kBatch, kPosition}), x, zero_);
  }

  Tensor by_query(int operand, const PaddedShape& padded_dims) const {
    Tensor x = op_.zero_padded(operand, padded_dims);
    if (!windows_) return x;
    const Lengths blocks{shape_[kScoreBatch], shape_[kScoreQuery], x.shape[kHead], x.shape[kDepth]};
    const Tensor whole = resize(x, {1, blocks[0] * blocks[1], blocks[2], blocks[3]});
    return only(is_query_used_, reshape(whole, blocks));
  }

  Tensor by_key(int operand, const PaddedShape& padded_dims) const {
    Tensor x = op_.zero_padded(operand, padded_dims);
    if (!windows_) return x;
    return only(is_key_used_, gather(without_batch(x), {0}, {windows_}));
  }

  static Tensor without_batch(const Tensor& x) {
    return reshape(resize(x, kBatch, 1), ArrayRef<int64_t>(x.shape).drop_front());
  }

  // A block holds several sequences, and a weight of 0 does not keep one's infinity or NaN from the
  // others. So products take only finite numbers, and `own_specials` adds the rest.
  Tensor is_finite(const Tensor& x) const {
    return unary("abs", x) < function_.constant(highest_bits(DType::F32), DType::F32);
  }
  Tensor as_factor(const Tensor& x) const {
    return heads_first(windows_ ? select(is_finite(x), x, zero_) : x);
  }
  Tensor within_sequences(const Tensor& scores) const {
    return windows_ ? select(is_visible_, scores, zero_) : scores;
  }

  // In the result's shape: the sum of the infinities and NaNs that an operand has in each sequence.
  // The operand has a row for each query or for each key, as `side` says, and the result the other.
  Tensor own_specials(int operand, const PaddedShape& padded_dims, AttentionOperand side) const {
    const Tensor x = without_batch(op_.zero_padded(operand, padded_dims));
    const Tensor sources = sequence_of(op_, side, function_.iota({x.shape[0]}));
    const Tensor targets =
        sequence_of(op_, side == kKey ? kQuery : kKey, function_.iota({result_shape_[kPosition]}));
    const Lengths table{offsets_of(op_, kQuery).tensor.shape[0], x.shape[1], x.shape[2]};
    const Tensor sums = scatter(broadcast(zero_, table), select(is_finite(x), zero_, x), {0},
                                {sources}, Combiner::Sum);
    const Tensor own = gather(sums, {0}, {targets});
    const Tensor is_inside = broadcast(function_.integer(0) <= targets, own.shape, {0});
    const Lengths batched{1, own.shape[0], own.shape[1], own.shape[2]};
    return resize(reshape(select(is_inside, own, zero_), batched), result_shape_);
  }

  Tensor join_queries(Tensor x) const {
    if (windows_) {
      x = reshape(x, {1, x.shape[kBatch] * x.shape[kPosition], x.shape[kHead], x.shape[kDepth]});
    }
    return resize(x, result_shape_);
  }

  // Windows overlap, so a key's gradient is a sum over them.
  Tensor join_keys(Tensor x) const {
    if (windows_) {
      const Lengths rows{key_dims_[kPosition].capacity, x.shape[kHead], x.shape[kDepth]};
      const Tensor targets = select(is_key_used_, windows_, function_.integer(-1));
      x = scatter(broadcast(zero_, rows), x, {0}, {targets}, Combiner::Sum);
      x = reshape(x, {1, rows[0], rows[1], rows[2]});
    }
    return resize(x, result_shape_);
  }

  static Tensor heads_first(const Tensor& x) { return transpose(x, {0, 2, 1, 3}); }

  static Tensor over_depth(const Tensor& by_query, const Tensor& by_key) {
    const Tensor left = heads_first(by_query);
    return dot(left, heads_first(by_key), {0, 1}, {0, 1}, kDepth, kDepth);
  }

  Tensor over_keys(const Tensor& scores, const Tensor& by_key) const {
    return heads_first(dot(scores, as_factor(by_key), {0, 1}, {0, 1}, kScoreKey, 2));
  }

  Tensor over_queries(const Tensor& scores, const Tensor& by_query) const {
    return heads_first(dot(scores, as_factor(by_query), {0, 1}, {0, 1}, kScoreQuery, 2));
  }

  Tensor along_keys(const Tensor& x, Combiner combiner) const {
    return broadcast(reduce(x, combiner, {kScoreKey}), shape_, dim_range(0, kScoreKey));
  }

  Tensor lowest() const { return function_.constant(lowest_bits(DType::F32), DType::F32); }

  Tensor scores() const {
    Tensor scores = pinned(over_depth(query_, key_) * op_.tensor(kScale));
    if (attrs_.has_bias) scores = scores + resize(op_.tensor(AttentionAttrs::kBiasOperand), shape_);
    return is_visible_ ? select(is_visible_, scores, lowest()) : scores;
  }

  // A query that sees no key gets zeros.
  Tensor softmax(const Tensor& scores) const {
    const Dims rows = dim_range(0, kScoreKey);
    const Tensor peak = reduce(scores, Combiner::Max, {kScoreKey});
    const Tensor is_blind = equal(peak, lowest());
    const Tensor powers =
        unary("exponential", scores - broadcast(select(is_blind, zero_, peak), shape_, rows));
    const Tensor total = reduce(powers, Combiner::Sum, {kScoreKey});
    const Tensor factor = select(is_blind, zero_, function_.number(1, DType::F32) / total);
    return powers * broadcast(factor, shape_, rows);
  }

  Tensor dropped(const Tensor& x) const {
    if (!attrs_.has_dropout) return x;
    const Tensor& rate = op_.tensor(attrs_.dropout_rate_operand());
    const PaddedShape padded_dims = score_dims();
    Tensor position = windows_ ? function_.integer(0) : function_.iota(shape_, kScoreBatch);
    const Tensor inner[] = {function_.iota(shape_, kScoreHead), query_positions_, key_positions_};
    for (int dim = kScoreHead; dim <= kScoreKey; ++dim) {
      position = position * op_.sizes.length(padded_dims[dim]) + inner[dim - 1];
    }
    const Tensor is_kept =
        rate <= draw_uniform(op_.tensor(attrs_.dropout_seed_operand()), position);
    return select(is_kept, x / (function_.number(1, DType::F32) - rate), zero_);
  }

  const OpContext& op_;
  AttentionAttrs attrs_;
  // Of the result that is being written.
  Lengths result_shape_;
  Function& function_;
  Tensor zero_;
  PaddedShape query_dims_;
  PaddedShape key_dims_;
  PaddedShape value_dims_;

  // The shape of the scores, and three tensors in it. A null `is_visible_` hides nothing.
  Lengths shape_;
  Tensor query_positions_;
  Tensor key_positions_;
  Tensor is_visible_;

  // Null unless jagged: the keys of each block, and which keys and queries are in a sequence.
  Tensor windows_;
  Tensor is_key_used_;
  Tensor is_query_used_;

  Tensor query_;
  Tensor key_;
  Tensor value_;
  Tensor weights_;
};

}  // namespace

Tensor emit_attention(const OpContext& op, int64_t key_window) {
  return AttentionWriter(op, key_window).result();
}

// XLA drops the gradients that are not used. An empty one is left null.
SmallVector<Tensor> emit_attention_gradients(const OpContext& op, int64_t key_window) {
  std::optional<AttentionWriter> writer;
  SmallVector<Tensor> gradients;
  for (const int operand : {kQuery, kKey, kValue}) {
    const bool is_empty = op.tensor(operand).is_empty();
    if (!is_empty && !writer) writer.emplace(op, key_window);
    gradients.push_back(is_empty ? Tensor() : writer->gradient(operand));
  }
  return gradients;
}

Tensor emit_key_span(const OpContext& op) {
  const KeyRanges ranges = find_key_ranges(op);
  const Tensor first_key = ranges.first_key();
  const Tensor longest = reduce(ranges.end_of_keys() - first_key, Combiner::Max, {0});
  return maximum(longest, op.function.integer(0));
}

}  // namespace bellows::pjrt
