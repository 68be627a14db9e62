#pragma once

#include <algorithm>
#include <cstdint>

#include "bellows/backends/cpu/native/gemm.h"
#include "bellows/backends/cpu/native/kernels.h"
#include "bellows/support/containers.h"
#include "bellows/support/rounding.h"

// What the native routines share about matrices.

namespace bellows::cpu {

inline Matrix row_major(const float* data, int64_t rows, int64_t columns, int64_t row_stride) {
  return {data, rows, columns, row_stride, 1};
}

inline Matrix transposed(const Matrix& matrix) {
  return {matrix.data, matrix.columns, matrix.rows, matrix.column_stride, matrix.row_stride};
}

/// Up to `count` rows from `first` on.
inline Matrix rows_of(Matrix matrix, int64_t first, int64_t count) {
  matrix.data += first * matrix.row_stride;
  matrix.rows = std::min(count, matrix.rows - first);
  return matrix;
}

/// Up to `count` columns from `first` on.
inline Matrix columns_of(const Matrix& matrix, int64_t first, int64_t count) {
  return transposed(rows_of(transposed(matrix), first, count));
}

inline bool has_contiguous_rows(const Matrix& matrix) {
  return matrix.column_stride == 1 || matrix.columns == 1;
}

inline bool has_contiguous_columns(const Matrix& matrix) {
  return has_contiguous_rows(transposed(matrix));
}

inline void fill_zeros(float* data, int64_t rows, int64_t columns, int64_t row_stride) {
  for (int64_t i = 0; i < rows; ++i) std::fill_n(data + i * row_stride, columns, 0.0F);
}

/// The size of the fewest equal blocks of at most `limit`, which is a multiple of `unit`.
constexpr int64_t block_size(int64_t extent, int64_t limit, int64_t unit) {
  return extent <= limit ? extent : round_up(divide_up(extent, divide_up(extent, limit)), unit);
}

/// An odd number of cache lines, with which rows fall evenly into all sets of a cache.
constexpr int64_t spread_stride(int64_t columns) { return (divide_up(columns, 16) | 1) * 16; }

/// How many threads can each be given enough multiplications to repay waking them.
int threads_for_multiplications(double multiplications);

/// `pack_right` for matrices of one shape, each below the one before.
void pack_stacked(ArrayRef<Matrix> parts, float* packed);

/// `multiply`, for a result whose rows have any stride.
void multiply_into(const Matrix& left, const Matrix& right, const Target& target);

/// The same for a shallow `left` whose columns lie a `spread_stride` apart, and so need no packing.
void multiply_spread(const Matrix& left, const Matrix& right, const Target& target);

}  // namespace bellows::cpu
