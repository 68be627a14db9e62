#pragma once

#include <algorithm>
#include <cstdint>

#include "bellows/backends/cpu/native/gemm.h"
#include "bellows/backends/cpu/native/kernels.h"
#include "bellows/backends/cpu/native/span.h"
#include "bellows/support/containers.h"
#include "bellows/support/rounding.h"

// What the native routines share about matrices.

namespace bellows::cpu {

inline Matrix row_major(const float* data, int64_t rows, int64_t columns, int64_t row_stride) {
  return {data, rows, columns, row_stride, 1};
}

template <typename AnyMatrix>
AnyMatrix transposed(AnyMatrix matrix) {
  std::swap(matrix.rows, matrix.columns);
  std::swap(matrix.row_stride, matrix.column_stride);
  return matrix;
}

/// The same shape, `elements` further on.
inline Matrix shifted(Matrix matrix, int64_t elements) {
  matrix.data += elements;
  return matrix;
}

inline StoredMatrix shifted(StoredMatrix matrix, int64_t elements) {
  matrix.data = static_cast<const char*>(matrix.data) + elements * byte_size(matrix.dtype);
  return matrix;
}

/// Up to `count` rows from `first` on.
template <typename AnyMatrix>
AnyMatrix rows_of(AnyMatrix matrix, int64_t first, int64_t count) {
  matrix.rows = std::min(count, matrix.rows - first);
  return shifted(matrix, first * matrix.row_stride);
}

/// Up to `count` columns from `first` on.
template <typename AnyMatrix>
AnyMatrix columns_of(const AnyMatrix& matrix, int64_t first, int64_t count) {
  return transposed(rows_of(transposed(matrix), first, count));
}

/// The dtype must be F32.
inline Matrix as_floats(const StoredMatrix& matrix) {
  return {static_cast<const float*>(matrix.data), matrix.rows, matrix.columns, matrix.row_stride,
          matrix.column_stride};
}

inline bool has_contiguous_rows(const StoredMatrix& matrix) {
  return matrix.column_stride == 1 || matrix.columns == 1;
}

inline bool has_contiguous_columns(const StoredMatrix& matrix) {
  return has_contiguous_rows(transposed(matrix));
}

inline Target target_at(const Target& target, int64_t row, int64_t column, bool has_terms = false) {
  return {target.data + row * target.row_stride + column, target.row_stride,
          target.accumulate || has_terms};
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

/// A multiple of every panel's width.
inline constexpr int64_t kColumnUnit = 64;

/// With so few rows in the result, packing the right operand costs more than it saves.
inline constexpr int64_t kFewRows = 24;

/// How many threads can each be given enough multiplications to repay waking them.
int threads_for_multiplications(double multiplications);

/// Shares a result among threads, and calls `visit(rows, columns)` for each block of it. Blocks
/// have all columns if there are rows enough, and never much more than `most_rows`.
void for_each_block_of(int64_t rows, int64_t columns, int64_t most_rows, int threads,
                       FunctionRef<void(Span, Span)> visit);

/// Adds `count` arrays, which lie `stride` apart, to `total`, in order.
void add_in_parallel(float* total, const float* terms, int64_t size, int64_t count, int64_t stride);

int64_t panel_width(int64_t columns);

/// How `pack_right` lays out a matrix: as panels of all its rows and so many columns. 1 stands for
/// the transpose, which suits a narrow matrix.
int64_t packed_width(int64_t rows, int64_t columns);

/// Up to `count` columns from `first` on, which starts a panel.
inline PackedMatrix columns_of(const PackedMatrix& matrix, int64_t rows, int64_t first,
                               int64_t count) {
  return {matrix.data + first * rows, std::min(count, matrix.columns - first), matrix.width};
}

/// Whether `multiply_into` packs `right` into the panels that `pack_right` makes.
bool multiplies_by_packing(const Matrix& left, const StoredMatrix& right);

/// The columns of a right operand that are packed and multiplied together.
int64_t block_columns(const Matrix& left, int64_t columns);

/// `multiply`, for a result whose rows have any stride.
/// Meanwhile fetches the start of `following`, the next right operand.
void multiply_into(const Matrix& left, const StoredMatrix& right, const Target& target,
                   const StoredMatrix& following = {});

/// The same for a shallow `left` whose columns lie a `spread_stride` apart, and so need no packing.
void multiply_spread(const Matrix& left, const Matrix& right, const Target& target);

}  // namespace bellows::cpu
