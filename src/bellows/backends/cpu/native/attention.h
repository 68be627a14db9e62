#pragma once

#include <array>
#include <cstdint>

#include "bellows/ir/dtype.h"

namespace bellows::cpu {

/// Four dimensions with any strides, counted in elements.
struct Strided4 {
  const void* data = nullptr;
  std::array<int64_t, 4> strides{};
  /// Only keys and values may have another dtype of StoredMatrix.
  DType dtype = DType::F32;
  /// So many neighbouring heads of the queries read one head of this.
  int64_t group = 1;
};

/// The operands of `Prim::Attention`, whose comment defines the result.
struct AttentionProblem {
  int64_t batch, queries, keys, heads, depth, value_depth;
  Strided4 query;  // [batch, queries, heads, depth]
  Strided4 key;    // [batch, keys, heads, depth]
  Strided4 value;  // [batch, keys, heads, value_depth]
  Strided4 bias;   // [batch, heads, queries, keys], or null
  float scale;
  bool causal;
  float dropout = 0;
  int64_t seed = 0;
  /// With offsets, `batch` is 1 and each list has `sequences + 1` checked entries.
  const int64_t* query_offsets = nullptr;
  const int64_t* key_offsets = nullptr;
  int64_t sequences = 0;
};

/// Writes [batch, queries, heads, value_depth], dense. Uses the thread pool.
void attention(const AttentionProblem& problem, float* result);

/// Dense gradients in the shapes of their operands. A null one is not wanted.
struct AttentionGradients {
  float* query;
  float* key;
  float* value;
};

/// Recomputes the softmax from the operands, so the forward pass has nothing to save.
void attention_backward(const AttentionProblem& problem, const Strided4& result_gradient,
                        const AttentionGradients& gradients);

}  // namespace bellows::cpu
