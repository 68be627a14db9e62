#include <algorithm>

#include "bellows/backends/pjrt/emit/key_ranges.h"
#include "bellows/backends/pjrt/emit/rounding.h"
#include "bellows/ir/random.h"

// Attention is a loop over tiles of queries, so that only one tile's scores are in memory. Each
// query's row of scores is whole, and its softmax is the plain one.
//
// Jagged attention is dense attention over blocks: each block of consecutive queries meets a window
// of consecutive keys that holds all their sequences. The blocks stand in for the batch, and a tile
// is a group of them.

namespace bellows::pjrt {
namespace {

// The dimensions of the scores. Inside the loop the operands have their heads first too.
enum ScoreDim : uint8_t { kScoreBatch, kScoreHead, kScoreQuery, kScoreKey };

// The scores of one tile. A CPU wants them near its cache, and an accelerator wants few kernels.
constexpr int64_t kTileScoresOnCpu = 1 << 22;
constexpr int64_t kTileScores = 1 << 25;
// Each tile reads all the keys, which must be worth its while.
constexpr int64_t kLeastTileQueries = 64;

/// Equal parts of one dimension of the scores, which together may be longer than it.
struct Tiling {
  int dim;
  int64_t length;
  int64_t count;

  static Tiling of(int dim, int64_t total, int64_t longest, int64_t multiple) {
    if (total <= longest) return {dim, total, 1};
    const auto parts = [](int64_t whole, int64_t part) { return (whole + part - 1) / part; };
    const int64_t length = parts(parts(total, parts(total, longest)), multiple) * multiple;
    return {dim, length, parts(total, length)};
  }
};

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
  const Tensor top = convert(convert(shifted(bits, 40), DType::I32), DType::F32);
  return top * function.number(0x1p-24, DType::F32);
}

Tensor swap_heads_and_positions(const Tensor& x) { return transpose(x, {0, 2, 1, 3}); }

Tensor zero_of(const Tensor& x) { return x.function->integer(0, x.dtype); }

Tensor without_batch(const Tensor& x) {
  return reshape(resize(x, kBatch, 1), ArrayRef<int64_t>(x.shape).drop_front());
}

// `is_used` is [batch, positions].
Tensor only_used(const Tensor& is_used, const Tensor& x) {
  return select(broadcast(is_used, x.shape, {kBatch, kPosition}), x, zero_of(x));
}

Tensor is_finite_number(const Tensor& x) {
  return unary("abs", x) < x.function->constant(highest_bits(x.dtype), x.dtype);
}

class AttentionWriter {
 public:
  AttentionWriter(const OpContext& op, int64_t key_window)
      : op_(op),
        attrs_(op.attrs<AttentionAttrs>()),
        function_(op.function),
        zero_(op.zero()),
        query_dims_(op.operand(kQuery).padded_dims),
        key_dims_{query_dims_[kBatch], op.operand(kKey).padded_dims[kPosition], query_dims_[kHead],
                  query_dims_[kDepth]},
        value_dims_(key_dims_),
        result_dims_(query_dims_) {
    value_dims_[kDepth] = result_dims_[kDepth] = op.operand(kValue).padded_dims[kDepth];
    for (const PaddedDim& dim : score_dims()) true_lengths_.push_back(op.sizes.length(dim));
    const int64_t budget = op.platform == Platform::Cpu ? kTileScoresOnCpu : kTileScores;
    if (attrs_.has_offsets) {
      lay_out_blocks(key_window, budget);
    } else {
      lay_out_batch(budget);
    }
    query_ = by_query(kQuery, query_dims_);
    key_ = by_key(kKey, key_dims_);
    value_ = by_key(kValue, value_dims_);
    if (attrs_.has_bias) bias_ = compact_bias();
  }

  Tensor result() const {
    const auto attend = [&](const Tile& tile, ArrayRef<Tensor> sofar) -> SmallVector<Tensor> {
      return {placed(tile, sofar[0], over_keys(dropped(tile, tile.weights), tile.value))};
    };
    const Tensor rows = for_each_tile({zeros_by_query(result_dims_)}, attend)[0];
    Tensor result = join_queries(rows, op_.shape);
    if (!attrs_.has_offsets) return result;
    return result + own_specials(kValue, value_dims_, kKey, op_.shape);
  }

  /// XLA drops those that are not used.
  SmallVector<Tensor> gradients() const {
    const int last = attrs_.result_gradient_operand();
    const Tensor all_incoming = by_query(last, result_dims_);
    const auto go_back = [&](const Tile& tile, ArrayRef<Tensor> sofar) -> SmallVector<Tensor> {
      const Tensor incoming = part_of(tile.start, all_incoming);
      const Tensor of_weights =
          within_sequences(tile, dropped(tile, over_depth(incoming, tile.value)));
      const Tensor mean = along_keys(reduce(tile.weights * of_weights, Combiner::Sum, {kScoreKey}));
      const Tensor of_scores = within_sequences(tile, tile.weights * (of_weights - mean));
      return {placed(tile, sofar[kQuery], over_keys(of_scores, tile.key)),
              added(tile, sofar[kKey], over_queries(of_scores, tile.query)),
              added(tile, sofar[kValue], over_queries(dropped(tile, tile.weights), incoming))};
    };
    const auto sums =
        for_each_tile({zeros_by_query(query_dims_), zeros_like(key_), zeros_like(value_)}, go_back);

    const auto shape_of = [&](int operand) -> const Lengths& { return op_.tensor(operand).shape; };
    const Tensor& scale = op_.tensor(kScale);
    const Tensor of_query = join_queries(sums[kQuery] * scale, shape_of(kQuery));
    const Tensor of_key = join_keys(sums[kKey] * scale, shape_of(kKey));
    const Tensor of_value = join_keys(sums[kValue], shape_of(kValue));
    if (!attrs_.has_offsets) return {of_query, of_key, of_value};
    // An infinite query or key has a score whose gradient is 0 or NaN.
    return {of_query + zero_ * own_specials(kKey, key_dims_, kKey, shape_of(kQuery)),
            of_key + zero_ * own_specials(kQuery, query_dims_, kQuery, shape_of(kKey)),
            of_value + own_specials(last, result_dims_, kQuery, shape_of(kValue))};
  }

 private:
  /// One turn of the loop.
  struct Tile {
    /// Along the tiled dimension. Null if there is no other tile.
    Tensor start;
    // In the shape of its scores. A null `is_visible` hides nothing.
    Tensor query_positions;
    Tensor key_positions;
    Tensor is_visible;
    Tensor weights;
    /// Null unless jagged: the position of each key of each block, or -1 if no query sees it.
    Tensor windows;
    Tensor query;
    Tensor key;
    Tensor value;
  };

  using TileWork = FunctionRef<SmallVector<Tensor>(const Tile&, ArrayRef<Tensor>)>;

  PaddedShape score_dims() const {
    return {query_dims_[kBatch], query_dims_[kHead], query_dims_[kPosition], key_dims_[kPosition]};
  }

  void lay_out_batch(int64_t budget) {
    const Lengths scores = capacities_of(score_dims());
    const int64_t per_query = scores[kScoreBatch] * scores[kScoreHead] * scores[kScoreKey];
    const int64_t longest = std::max(budget / std::max<int64_t>(per_query, 1), kLeastTileQueries);
    divide(scores, Tiling::of(kScoreQuery, scores[kScoreQuery], longest, kLeastTileQueries));
  }

  void lay_out_blocks(int64_t key_window, int64_t budget) {
    const Lengths blocks = query_blocks(op_);
    const int64_t heads = query_dims_[kHead].capacity;
    const int64_t keys =
        has_key_window(op_.instruction) ? key_window : key_dims_[kPosition].capacity;
    // Each block also has a copy of its keys.
    const int64_t per_block = heads * keys * std::max(blocks[1], query_dims_[kDepth].capacity);
    const int64_t longest = std::max<int64_t>(budget / std::max<int64_t>(per_block, 1), 1);
    divide({blocks[0], heads, blocks[1], keys}, Tiling::of(kScoreBatch, blocks[0], longest, 1));
    ranges_ = find_key_ranges(op_, {whole_shape_[kScoreBatch], blocks[1]});
  }

  void divide(const Lengths& scores, Tiling tiling) {
    tiling_ = tiling;
    whole_shape_ = tile_shape_ = scores;
    tile_shape_[tiling.dim] = tiling.length;
    whole_shape_[tiling.dim] = tiling.length * tiling.count;
  }

  // Operands enter the loop in the forms below, and the results leave it in them.

  Tensor by_query(int operand, const PaddedShape& padded_dims) const {
    const Lengths rows{whole_shape_[kScoreBatch], whole_shape_[kScoreQuery],
                       padded_dims[kHead].capacity, padded_dims[kDepth].capacity};
    if (!attrs_.has_offsets) {
      const Tensor x = resize(op_.tensor(operand), rows);
      return swap_heads_and_positions(op_.sizes.mask(x, padded_dims, zero_of(x)));
    }
    const Tensor x = op_.zero_padded(operand, padded_dims);
    const Tensor whole = resize(x, {1, rows[0] * rows[1], rows[2], rows[3]});
    return swap_heads_and_positions(only_used(ranges_.begin < ranges_.end, reshape(whole, rows)));
  }

  Tensor by_key(int operand, const PaddedShape& padded_dims) const {
    const Tensor x = op_.zero_padded(operand, padded_dims);
    return attrs_.has_offsets ? without_batch(x) : swap_heads_and_positions(x);
  }

  // What enters a loop is stored, so a mask must not be broadcast to the scores before it.
  Tensor compact_bias() const {
    const Padded& bias = op_.operand(AttentionAttrs::kBiasOperand);
    Lengths shape = whole_shape_;
    for (int dim = 0; dim < count_of(shape); ++dim) {
      if (bias.is_uniform[dim]) shape[dim] = 1;
    }
    return resize(bias.tensor, shape);
  }

  Tensor zeros_like(const Tensor& x) const { return broadcast(zero_, x.shape); }

  Tensor zeros_by_query(const PaddedShape& padded_dims) const {
    Lengths shape = whole_shape_;
    shape.back() = padded_dims[kDepth].capacity;
    return broadcast(zero_, shape);
  }

  Tensor join_queries(const Tensor& rows, const Lengths& shape) const {
    Tensor x = swap_heads_and_positions(rows);
    if (attrs_.has_offsets) {
      x = reshape(x, {1, x.shape[kBatch] * x.shape[kPosition], x.shape[kHead], x.shape[kDepth]});
    }
    return resize(x, shape);
  }

  Tensor join_keys(const Tensor& x, const Lengths& shape) const {
    if (!attrs_.has_offsets) return resize(swap_heads_and_positions(x), shape);
    return resize(reshape(x, {1, x.shape[0], x.shape[1], x.shape[2]}), shape);
  }

  // The count of turns is a constant, since a GPU would ask its host about any other at each turn.
  SmallVector<Tensor> for_each_tile(ArrayRef<Tensor> initial, TileWork work) const {
    if (tiling_.count == 1) return work(tile_at({}), initial);
    return function_.repeat(function_.integer(tiling_.count), initial,
                            [&](const Tensor& turn, ArrayRef<Tensor> sofar) {
                              const Tensor length = function_.integer(tiling_.length, DType::I32);
                              return work(tile_at(convert(turn, DType::I32) * length), sofar);
                            });
  }

  Tensor part_of(const Tensor& start, const Tensor& x) const {
    const bool is_tiled = start && x.shape[tiling_.dim] == whole_shape_[tiling_.dim];
    return is_tiled ? dynamic_slice(x, tiling_.dim, start, tiling_.length) : x;
  }

  Tensor placed(const Tile& tile, const Tensor& rows, const Tensor& part) const {
    return tile.start ? dynamic_update(rows, part, tiling_.dim, tile.start) : part;
  }

  // A key's gradient is a sum over the tiles, and over the windows, which overlap.
  Tensor added(const Tile& tile, const Tensor& total, const Tensor& part) const {
    if (!tile.windows) return tile.start ? total + part : part;
    return scatter(total, swap_heads_and_positions(part), {0}, {tile.windows}, Combiner::Sum);
  }

  Tile tile_at(const Tensor& start) const {
    Tile tile{.start = start, .query = part_of(start, query_)};
    if (attrs_.has_offsets) {
      add_windows(tile);
    } else {
      add_all_keys(tile);
    }
    tile.weights = within_sequences(tile, softmax(scores(tile)));
    return tile;
  }

  Tensor positions_along(const Tile& tile, int dim) const {
    const Tensor positions = function_.iota(tile_shape_, dim, DType::I32);
    return tile.start && dim == tiling_.dim ? positions + tile.start : positions;
  }

  void add_all_keys(Tile& tile) const {
    tile.key = key_;
    tile.value = value_;
    tile.query_positions = positions_along(tile, kScoreQuery);
    tile.key_positions = positions_along(tile, kScoreKey);
    if (attrs_.is_causal) tile.is_visible = tile.key_positions <= tile.query_positions;
    for (const int dim : {kScoreQuery, kScoreKey}) {
      const PaddedDim padded_dim = score_dims()[dim];
      if (!padded_dim.is_padded() && padded_dim.capacity == whole_shape_[dim]) continue;
      const Tensor length = convert(true_lengths_[dim], DType::I32);
      tile.is_visible = both(tile.is_visible, positions_along(tile, dim) < length);
    }
  }

  void add_windows(Tile& tile) const {
    const KeyRanges ranges{part_of(tile.start, ranges_.begin), part_of(tile.start, ranges_.end)};
    const Lengths shape{tile_shape_[kScoreBatch], tile_shape_[kScoreKey]};
    const Tensor first_key = broadcast(ranges.first_key(), shape, {0});
    Tensor keys = function_.iota(shape, 1, DType::I32);
    if (has_key_window(op_.instruction)) keys = keys + first_key;
    const Tensor is_used =
        both(first_key <= keys, keys < broadcast(ranges.end_of_keys(), shape, {0}));
    tile.windows = select(is_used, keys, function_.integer(-1, DType::I32));
    tile.key = swap_heads_and_positions(only_used(is_used, gather(key_, {0}, {keys})));
    tile.value = swap_heads_and_positions(only_used(is_used, gather(value_, {0}, {keys})));

    const Tensor block = function_.integer(tile_shape_[kScoreQuery], DType::I32);
    tile.query_positions =
        positions_along(tile, kScoreBatch) * block + positions_along(tile, kScoreQuery);
    tile.key_positions = broadcast(keys, tile_shape_, {kScoreBatch, kScoreKey});
    const auto per_query = [&](const Tensor& x) {
      return broadcast(x, tile_shape_, {kScoreBatch, kScoreQuery});
    };
    tile.is_visible = both(per_query(ranges.begin) <= tile.key_positions,
                           tile.key_positions < per_query(ranges.end));
  }

  // A block holds several sequences, and a weight of 0 does not keep one's infinity or NaN from the
  // others. So products take only finite numbers, and `own_specials` adds the rest.
  Tensor as_factor(const Tensor& x) const {
    return attrs_.has_offsets ? select(is_finite_number(x), x, zero_of(x)) : x;
  }
  Tensor within_sequences(const Tile& tile, const Tensor& scores) const {
    return attrs_.has_offsets ? select(tile.is_visible, scores, zero_) : scores;
  }

  // In `shape`: the sum of the infinities and NaNs that an operand has in each sequence. The
  // operand has a row for each query or for each key, as `side` says, and the result the other.
  Tensor own_specials(int operand, const PaddedShape& padded_dims, AttentionOperand side,
                      const Lengths& shape) const {
    const auto sequences = [&](AttentionOperand of, int64_t count) {
      return sequence_of(op_, of, function_.iota({count}, 0, DType::I32));
    };
    const Tensor x = convert(without_batch(op_.zero_padded(operand, padded_dims)), DType::F32);
    const Tensor sources = sequences(side, x.shape[0]);
    const Tensor targets = sequences(side == kKey ? kQuery : kKey, shape[kPosition]);
    const Lengths table{offsets_capacity(op_), x.shape[1], x.shape[2]};
    const Tensor sums = scatter(broadcast(zero_, table), select(is_finite_number(x), zero_, x), {0},
                                {sources}, Combiner::Sum);
    const Tensor own = gather(sums, {0}, {targets});
    const Tensor is_inside = broadcast(zero_of(targets) <= targets, own.shape, {0});
    const Lengths batched{1, own.shape[0], own.shape[1], own.shape[2]};
    return resize(reshape(select(is_inside, own, zero_), batched), shape);
  }

  // Scores are rounded to narrow operands' dtype, as in eager's fused kernels.
  Tensor product(const Tensor& left, int left_summed, const Tensor& right, int right_summed) const {
    return dot(convert(left, right.dtype), right, {0, 1}, {0, 1}, left_summed, right_summed,
               op_.multiplication());
  }
  Tensor over_depth(const Tensor& by_query, const Tensor& by_key) const {
    return product(by_query, kDepth, by_key, kDepth);
  }
  Tensor over_keys(const Tensor& scores, const Tensor& by_key) const {
    return product(scores, kScoreKey, as_factor(by_key), 2);
  }
  Tensor over_queries(const Tensor& scores, const Tensor& by_query) const {
    return product(scores, kScoreQuery, as_factor(by_query), 2);
  }

  Tensor along_keys(const Tensor& per_query) const {
    return broadcast(per_query, tile_shape_, dim_range(0, kScoreKey));
  }

  Tensor lowest() const { return function_.constant(lowest_bits(DType::F32), DType::F32); }

  Tensor scores(const Tile& tile) const {
    Tensor scores = pinned(over_depth(tile.query, tile.key) * op_.tensor(kScale));
    if (bias_) scores = scores + broadcast(part_of(tile.start, bias_), tile_shape_, {0, 1, 2, 3});
    return tile.is_visible ? select(tile.is_visible, scores, lowest()) : scores;
  }

  // A query that sees no key gets zeros.
  Tensor softmax(const Tensor& scores) const {
    const Tensor peak = reduce(scores, Combiner::Max, {kScoreKey});
    const Tensor is_blind = equal(peak, lowest());
    const Tensor powers = unary("exponential", scores - along_keys(select(is_blind, zero_, peak)));
    const Tensor total = reduce(powers, Combiner::Sum, {kScoreKey});
    return powers * along_keys(select(is_blind, zero_, function_.number(1, DType::F32) / total));
  }

  Tensor dropped(const Tile& tile, const Tensor& x) const {
    if (!attrs_.has_dropout) return x;
    const Tensor& rate = op_.tensor(attrs_.dropout_rate_operand());
    Tensor position =
        attrs_.has_offsets ? function_.integer(0) : function_.iota(tile_shape_, kScoreBatch);
    const Tensor inner[] = {positions_along(tile, kScoreHead), tile.query_positions,
                            tile.key_positions};
    for (int dim = kScoreHead; dim <= kScoreKey; ++dim) {
      position = position * true_lengths_[dim] + convert(inner[dim - 1], DType::I64);
    }
    const Tensor is_kept =
        rate <= draw_uniform(op_.tensor(attrs_.dropout_seed_operand()), position);
    return select(is_kept, x / (function_.number(1, DType::F32) - rate), zero_);
  }

  const OpContext& op_;
  AttentionAttrs attrs_;
  Function& function_;
  Tensor zero_;
  PaddedShape query_dims_;
  PaddedShape key_dims_;
  PaddedShape value_dims_;
  PaddedShape result_dims_;
  SmallVector<Tensor> true_lengths_;  ///< Of `score_dims`.

  Tiling tiling_{};
  // Of the scores of all tiles together, and of one.
  Lengths whole_shape_;
  Lengths tile_shape_;

  KeyRanges ranges_;  ///< Null unless jagged.
  Tensor query_;
  Tensor key_;
  Tensor value_;
  Tensor bias_;
};

}  // namespace

Tensor emit_attention(const OpContext& op, int64_t key_window) {
  return AttentionWriter(op, key_window).result();
}

// Without the barrier XLA would keep the forward pass's scores, and not compute them again.
SmallVector<Tensor> emit_attention_gradients(const OpContext& op, int64_t key_window) {
  const auto attrs = op.attrs<AttentionAttrs>();
  Dims held{kQuery, kKey, kValue, attrs.result_gradient_operand()};
  if (attrs.has_dropout) held.push_back(attrs.dropout_seed_operand());
  SmallVector<Padded> operands;
  SmallVector<Tensor> tensors;
  for (const int position : held) {
    operands.push_back(op.operand(position));
    tensors.push_back(op.tensor(position));
  }
  tensors = stored_together(tensors);
  OpContext apart = op;
  for (int i = 0; i < count_of(held); ++i) {
    operands[i].tensor = tensors[i];
    apart.operands[held[i]] = &operands[i];
  }
  return AttentionWriter(apart, key_window).gradients();
}

}  // namespace bellows::pjrt
