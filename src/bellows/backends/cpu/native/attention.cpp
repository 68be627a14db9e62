#include "bellows/backends/cpu/native/attention.h"

#include <algorithm>

#include "bellows/backends/cpu/native/kernels.h"
#include "bellows/backends/cpu/native/matrix.h"
#include "bellows/backends/cpu/native/scratch.h"
#include "bellows/support/piece_queue.h"
#include "bellows/support/threads.h"

// A strip of queries at a time meets all the keys that it sees. Memory grows with the keys alone,
// and since a strip holds whole rows of the softmax, the backward pass needs neither the forward's
// result nor its normalizers.

namespace bellows::cpu {
namespace {

constexpr int64_t kWidestStrip = 64;

/// One entry of the batch, or one sequence of a jagged batch.
struct Sequence {
  int64_t batch;
  int64_t first_query;
  int64_t queries;
  int64_t first_key;
  int64_t keys;
};

int64_t sequence_count(const AttentionProblem& problem) {
  return problem.query_offsets ? problem.sequences : problem.batch;
}

Sequence sequence_at(const AttentionProblem& problem, int64_t index) {
  if (!problem.query_offsets) return {index, 0, problem.queries, 0, problem.keys};
  const int64_t* queries = problem.query_offsets + index;
  const int64_t* keys = problem.key_offsets + index;
  return {0, queries[0], queries[1] - queries[0], keys[0], keys[1] - keys[0]};
}

/// A narrow strip computes fewer of the scores that causality hides, and a wide one reads the keys
/// less often.
int64_t strip_queries(const AttentionProblem& problem, const Sequence& sequence) {
  return problem.causal && sequence.keys <= 512 ? kWidestStrip / 2 : kWidestStrip;
}

/// The keys that the queries before `end` see.
int64_t visible_keys(const AttentionProblem& problem, const Sequence& sequence, int64_t end) {
  return problem.causal ? std::min(sequence.keys, end) : sequence.keys;
}

/// The rows of a result or gradient that belong to one head of one sequence.
struct Rows {
  float* data;
  int64_t columns;
  int64_t stride;

  Target from(int64_t row) const { return {data + row * stride, stride, false}; }
  void clear(int64_t first, int64_t end) const {
    if (data) fill_zeros(from(first).data, end - first, columns, stride);
  }
};

/// One head of one sequence.
class Head {
 public:
  Head(const AttentionProblem& problem, const Sequence& sequence, int64_t index)
      : problem(problem), sequence(sequence), index_(index) {}

  Matrix by_query(const Strided4& operand, int64_t columns) const {
    return as_floats(matrix(operand, sequence.first_query, sequence.queries, columns));
  }
  StoredMatrix by_key(const Strided4& operand, int64_t columns) const {
    return matrix(operand, sequence.first_key, sequence.keys, columns);
  }
  Rows by_query(float* dense, int64_t columns) const {
    return rows(dense, sequence.batch * problem.queries + sequence.first_query, columns);
  }
  Rows by_key(float* dense, int64_t columns) const {
    return rows(dense, sequence.batch * problem.keys + sequence.first_key, columns);
  }

  Matrix bias() const {
    const auto& strides = problem.bias.strides;
    return {static_cast<const float*>(problem.bias.data) + sequence.batch * strides[0] +
                index_ * strides[1] + sequence.first_query * strides[2] +
                sequence.first_key * strides[3],
            sequence.queries, sequence.keys, strides[2], strides[3]};
  }

  Draws draws(int64_t query) const {
    const uint64_t row =
        (sequence.batch * problem.heads + index_) * problem.queries + sequence.first_query + query;
    const auto keys = static_cast<uint64_t>(problem.keys);
    return {static_cast<uint64_t>(problem.seed), row * keys + sequence.first_key, keys,
            problem.dropout};
  }

  const AttentionProblem& problem;
  const Sequence sequence;

 private:
  StoredMatrix matrix(const Strided4& operand, int64_t first, int64_t count,
                      int64_t columns) const {
    const auto& strides = operand.strides;
    return shifted(
        {operand.data, operand.dtype, count, columns, strides[1], strides[3]},
        sequence.batch * strides[0] + first * strides[1] + index_ / operand.group * strides[2]);
  }
  Rows rows(float* dense, int64_t first, int64_t columns) const {
    return {dense ? dense + (first * problem.heads + index_) * columns : nullptr, columns,
            problem.heads * columns};
  }

  int64_t index_;
};

/// A float32 matrix without the other heads between its rows, which would crowd the cache.
class Compact {
 public:
  Compact(const StoredMatrix& source, bool worth_a_copy)
      : copy_(worth_a_copy || source.dtype != DType::F32 ? source.rows * source.columns : 0),
        matrix_(as_floats(source)) {
    if (!copy_.data()) return;
    kernels().copy(source, copy_.data(), source.columns);
    matrix_ = row_major(copy_.data(), source.rows, source.columns, source.columns);
  }

  const Matrix& all() const { return matrix_; }
  Matrix first_rows(int64_t count) const { return rows_of(matrix_, 0, count); }

 private:
  Scratch<float> copy_;
  Matrix matrix_;
};

/// Writes keyed * transposed(queried) as a strip. The lanes past the last query hold zeros.
void multiply_to_strip(const Matrix& keyed, const Matrix& queried, int64_t width, float* strip) {
  const Scratch<float> columns(queried.columns * width);
  if (columns.data()) {
    if (queried.rows < width) std::fill_n(columns.data(), queried.columns * width, 0.0F);
    kernels().copy(transposed(queried), columns.data(), width);
  }
  multiply_into(keyed, row_major(columns.data(), queried.columns, width, width),
                {strip, width, false});
}

/// The scores of `query`, which holds the head's queries from `first` on, with all that the
/// softmax needs.
class Scores {
 public:
  Scores(const Head& head, int64_t first, const Matrix& query, const Matrix& key)
      : queries_(query.rows),
        width_(round_up(queries_, kernels().lanes)),
        scores_(key.rows * width_),
        bias_(head.problem.bias.data ? key.rows * width_ : 0),
        keep_(head.problem.dropout > 0 ? key.rows * width_ : 0),
        strip_{.scores = scores_.data(),
               .keys = key.rows,
               .width = width_,
               .scale = head.problem.scale,
               .bias = bias_.data(),
               .keep = keep_.data(),
               .diagonal = head.problem.causal ? first : key.rows} {
    multiply_to_strip(key, query, width_, scores_.data());
    if (bias_.data()) {
      if (queries_ < width_) std::fill_n(bias_.data(), key.rows * width_, 0.0F);
      const Matrix bias = columns_of(rows_of(head.bias(), first, queries_), 0, key.rows);
      kernels().copy(transposed(bias), bias_.data(), width_);
    }
    if (keep_.data()) kernels().draw_dropout(head.draws(first), key.rows, width_, keep_.data());
  }

  const Strip& strip() const { return strip_; }

  /// Views anything in the strip's layout as [keys, queries].
  Matrix view(const float* data) const { return row_major(data, strip_.keys, queries_, width_); }

 private:
  int64_t queries_;
  int64_t width_;
  Scratch<float> scores_;
  Scratch<float> bias_;
  Scratch<float> keep_;
  Strip strip_;
};

/// Lays keys along the lanes, for queries that are too few to fill them.
void attend_by_rows(const Head& head, const Matrix& query, const StoredMatrix& key,
                    const StoredMatrix& value, const Rows& result) {
  const AttentionProblem& problem = head.problem;
  const Kernels& simd = kernels();
  const int64_t stride = round_up(key.rows, 16);
  const Scratch<float> scores(query.rows * stride);
  const Scratch<float> bias(problem.bias.data ? stride : 0);
  multiply_into(query, transposed(key), {scores.data(), stride, false});
  float normalizers[kWidestStrip];
  for (int64_t i = 0; i < query.rows; ++i) {
    float* row = scores.data() + i * stride;
    const int64_t keys = visible_keys(problem, head.sequence, i + 1);
    if (bias.data()) simd.copy(columns_of(rows_of(head.bias(), i, 1), 0, keys), bias.data(), 0);
    normalizers[i] = simd.softmax_row(row, keys, problem.scale, bias.data());
    std::fill(row + keys, row + key.rows, 0.0F);
  }
  multiply_into(row_major(scores.data(), query.rows, key.rows, stride), value, result.from(0));
  simd.scale_rows(result.data, query.rows, result.columns, result.stride, normalizers);
}

/// Computes the result for the queries from `begin` to `end`.
void attend(const Head& head, int64_t begin, int64_t end, float* dense_result) {
  const AttentionProblem& problem = head.problem;
  const Kernels& simd = kernels();
  const Rows result = head.by_query(dense_result, problem.value_depth);
  const int64_t keys = visible_keys(problem, head.sequence, end);
  if (keys == 0) return result.clear(begin, end);

  const int64_t strip_height = strip_queries(problem, head.sequence);
  const bool few_queries = 4 * head.sequence.queries <= simd.lanes && problem.dropout == 0;
  const Matrix queries = head.by_query(problem.query, problem.depth);
  const StoredMatrix stored_key = rows_of(head.by_key(problem.key, problem.depth), 0, keys);
  const StoredMatrix stored_value =
      rows_of(head.by_key(problem.value, problem.value_depth), 0, keys);
  if (few_queries) return attend_by_rows(head, queries, stored_key, stored_value, result);

  const Compact key(stored_key, queries.rows > strip_height);
  const Compact value(stored_value, true);
  for (int64_t first = begin; first < end; first += strip_height) {
    const Matrix query = rows_of(queries, first, strip_height);
    const int64_t seen = visible_keys(problem, head.sequence, first + query.rows);
    const Scores scores(head, first, query, key.first_rows(seen));
    float normalizers[kWidestStrip];
    simd.softmax(scores.strip(), normalizers);
    const Target target = result.from(first);
    multiply_into(transposed(scores.view(scores.strip().scores)), value.first_rows(seen), target);
    simd.scale_rows(target.data, query.rows, result.columns, result.stride, normalizers);
  }
}

/// A gradient of keys or values, to which each strip adds.
class KeyedSum {
 public:
  KeyedSum(const Rows& result, int64_t keys)
      : result_(result), sums_(result.data ? keys * result.columns : 0) {}

  /// Adds left * right to the first rows. No call has fewer rows than the one before.
  void add(const Matrix& left, const Matrix& right) {
    if (!sums_.data()) return;
    const int64_t columns = result_.columns;
    multiply(rows_of(left, 0, rows_), right, sums_.data(), true);
    multiply(rows_of(left, rows_, left.rows), right, sums_.data() + rows_ * columns, false);
    rows_ = left.rows;
  }

  void finish(int64_t keys) const {
    if (!sums_.data()) return;
    kernels().copy(row_major(sums_.data(), rows_, result_.columns, result_.columns), result_.data,
                   result_.stride);
    result_.clear(rows_, keys);
  }

 private:
  Rows result_;
  Scratch<float> sums_;
  int64_t rows_ = 0;
};

void attend_backward(const Head& head, const Strided4& result_gradient,
                     const AttentionGradients& gradients) {
  const AttentionProblem& problem = head.problem;
  const Sequence& sequence = head.sequence;
  const Rows query_gradient = head.by_query(gradients.query, problem.depth);
  const Rows key_gradient = head.by_key(gradients.key, problem.depth);
  const Rows value_gradient = head.by_key(gradients.value, problem.value_depth);
  if (sequence.queries == 0 || sequence.keys == 0) {
    query_gradient.clear(0, sequence.queries);
    key_gradient.clear(0, sequence.keys);
    value_gradient.clear(0, sequence.keys);
    return;
  }

  const int64_t strip_height = strip_queries(problem, sequence);
  const int64_t keys = visible_keys(problem, sequence, sequence.queries);
  const Matrix queries = head.by_query(problem.query, problem.depth);
  const Matrix incomings = head.by_query(result_gradient, problem.value_depth);
  const Compact key(rows_of(head.by_key(problem.key, problem.depth), 0, keys), true);
  const Compact value(rows_of(head.by_key(problem.value, problem.value_depth), 0, keys),
                      sequence.queries > strip_height);
  KeyedSum key_sum(key_gradient, keys);
  KeyedSum value_sum(value_gradient, keys);

  for (int64_t first = 0; first < sequence.queries; first += strip_height) {
    const Compact query(rows_of(queries, first, strip_height), true);
    const Compact incoming(rows_of(incomings, first, strip_height), true);
    const int64_t seen = visible_keys(problem, sequence, first + query.all().rows);
    const Scores scores(head, first, query.all(), key.first_rows(seen));
    const Strip& strip = scores.strip();
    const Scratch<float> score_gradients(seen * strip.width);
    multiply_to_strip(value.first_rows(seen), incoming.all(), strip.width, score_gradients.data());
    kernels().softmax_backward(strip, score_gradients.data());

    const Matrix score_gradient = scores.view(score_gradients.data());
    value_sum.add(scores.view(strip.scores), incoming.all());
    key_sum.add(score_gradient, query.all());
    if (query_gradient.data) {
      multiply_into(transposed(score_gradient), key.first_rows(seen), query_gradient.from(first));
    }
  }
  key_sum.finish(sequence.keys);
  value_sum.finish(sequence.keys);
}

/// Roughly the multiplications of the strip that starts at query `first`.
int64_t strip_cost(const AttentionProblem& problem, const Sequence& sequence, int64_t first) {
  const int64_t end = std::min(sequence.queries, first + strip_queries(problem, sequence));
  return (end - first + 8) * (visible_keys(problem, sequence, end) + 8) *
         (problem.depth + problem.value_depth + 16);
}

int64_t head_cost(const AttentionProblem& problem, const Sequence& sequence) {
  const int64_t strip_height = strip_queries(problem, sequence);
  int64_t cost = 1;
  for (int64_t first = 0; first < sequence.queries; first += strip_height) {
    cost += strip_cost(problem, sequence, first);
  }
  return cost;
}

/// A thread's part of the work, on a scale of cost along which all heads lie end to end.
struct Share {
  int64_t begin;
  int64_t end;

  /// Work belongs to the share that holds its middle.
  bool owns(int64_t start, int64_t cost) const {
    return begin <= start + cost / 2 && start + cost / 2 < end;
  }
};

/// Calls `visit(head, cost, share)` for each share that overlaps a head, with the share counted
/// from that head's start. Results do not depend on how the work is shared.
void share_heads(const AttentionProblem& problem, int64_t cost_per_thread,
                 FunctionRef<void(const Head&, int64_t, const Share&)> visit) {
  int64_t total = 0;
  for (int64_t s = 0; s < sequence_count(problem); ++s) {
    total += problem.heads * head_cost(problem, sequence_at(problem, s));
  }
  const int threads =
      static_cast<int>(std::clamp<int64_t>(total / cost_per_thread, 1, thread_count()));
  constexpr int64_t kMostPieces = 8;
  const auto pieces = static_cast<int>(
      threads == 1 ? 1 : std::clamp<int64_t>(total / cost_per_thread / threads, 1, kMostPieces));
  const int64_t each = divide_up(total, int64_t{threads} * pieces);
  run_pieces(threads, pieces, [&](int piece) {
    Share share{piece * each, (piece + 1) * each};
    for (int64_t s = 0; s < sequence_count(problem) && share.end > 0; ++s) {
      const Sequence sequence = sequence_at(problem, s);
      const int64_t cost = head_cost(problem, sequence);
      for (int64_t h = 0; h < problem.heads; ++h, share.begin -= cost, share.end -= cost) {
        if (share.begin < cost && share.end > 0) visit(Head(problem, sequence, h), cost, share);
      }
    }
  });
}

/// Zeroes the rows of a jagged batch that lie outside all sequences.
void clear_outside(const AttentionProblem& problem, const int64_t* offsets, int64_t rows,
                   int64_t depth, float* dense) {
  if (!offsets || !dense) return;
  const int64_t row_size = problem.heads * depth;
  std::fill(dense, dense + offsets[0] * row_size, 0.0F);
  std::fill(dense + offsets[problem.sequences] * row_size, dense + rows * row_size, 0.0F);
}

constexpr int64_t kCostPerThread = 1 << 19;

}  // namespace

void attention(const AttentionProblem& problem, float* result) {
  if (problem.value_depth == 0) return;
  clear_outside(problem, problem.query_offsets, problem.queries, problem.value_depth, result);
  share_heads(problem, kCostPerThread, [&](const Head& head, int64_t, const Share& share) {
    const Sequence& sequence = head.sequence;
    const int64_t strip_height = strip_queries(problem, sequence);
    int64_t begin = sequence.queries;
    int64_t end = 0;
    for (int64_t first = 0, start = 0; first < sequence.queries; first += strip_height) {
      const int64_t cost = strip_cost(problem, sequence, first);
      if (share.owns(start, cost)) {
        begin = std::min(begin, first);
        end = std::min(sequence.queries, first + strip_height);
      }
      start += cost;
    }
    if (begin < end) attend(head, begin, end, result);
  });
}

void attention_backward(const AttentionProblem& problem, const Strided4& result_gradient,
                        const AttentionGradients& gradients) {
  clear_outside(problem, problem.query_offsets, problem.queries, problem.depth, gradients.query);
  clear_outside(problem, problem.key_offsets, problem.keys, problem.depth, gradients.key);
  clear_outside(problem, problem.key_offsets, problem.keys, problem.value_depth, gradients.value);
  // All strips of a head add to the same gradients, so a head stays on one thread.
  share_heads(problem, kCostPerThread / 2, [&](const Head& head, int64_t cost, const Share& share) {
    if (share.owns(0, cost)) attend_backward(head, result_gradient, gradients);
  });
}

}  // namespace bellows::cpu
