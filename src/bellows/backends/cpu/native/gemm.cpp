#include "bellows/backends/cpu/native/gemm.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "bellows/backends/cpu/native/kernels.h"
#include "bellows/backends/cpu/native/matrix.h"
#include "bellows/backends/cpu/native/partials.h"
#include "bellows/backends/cpu/native/scratch.h"
#include "bellows/support/piece_queue.h"
#include "bellows/support/threads.h"

namespace bellows::cpu {
namespace {

/// The most terms that are summed in one register, before the sum is added to the result.
constexpr int64_t kBlockDepth = 256;

/// Up to this stride the rows of an operand lie close enough to be used in place. Further apart
/// they crowd into a few sets of the cache.
constexpr int64_t kNearStride = 128;

/// With so few rows in the result, packing the right operand costs more than it saves.
constexpr int64_t kFewRows = 24;

/// Packing an element of the right operand costs as much as multiplying it by so many rows.
constexpr int64_t kPackingCost = 12;

/// How many rows of a wide right operand are read side by side when it is used in place.
constexpr int64_t kStreams = 8;

/// How many rows of a left operand are packed at a time.
constexpr int64_t kPackedRows = 192;

/// A band of a left operand that stays in the first cache.
constexpr int64_t kShallowDepth = 96;
constexpr int64_t kShallowBandRows = 48;

/// The floats in a block of the right operand, which is to stay in the second cache.
int64_t block_floats() {
  static const int64_t floats = [] {
    const int64_t cache_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    return std::clamp<int64_t>(cache_bytes, 512 << 10, 1024 << 10) / 2 / 4;
  }();
  return floats;
}

Target target_at(const Target& target, int64_t row, int64_t column, bool has_terms = false) {
  return {target.data + row * target.row_stride + column, target.row_stride,
          target.accumulate || has_terms};
}

int64_t panel_width(int64_t columns) {
  const Kernels& simd = kernels();
  const int64_t widest = int64_t{simd.panel_vectors} * simd.lanes;
  return columns >= widest ? widest : round_up(columns, simd.lanes);
}

Panels packed_panels(const float* data, int64_t rows, int64_t columns, int64_t width) {
  return {data, columns, width, rows * width, static_cast<int>(width) / kernels().lanes};
}

/// The panels have room for `depth` rows.
void pack_panels(const Matrix& right, int64_t width, int64_t depth, float* packed) {
  // Contiguous rows are read a few at a time, from end to end, as the prefetcher expects.
  const int64_t band = has_contiguous_rows(right) ? kStreams : right.rows;
  const auto copy = kernels().copy;
  for (int64_t row = 0; row < right.rows; row += band) {
    for (int64_t column = 0; column < right.columns; column += width) {
      copy(columns_of(rows_of(right, row, band), column, width),
           packed + column * depth + row * width, width);
    }
  }
}

/// Multiplies by one block of the right operand.
void multiply_block(const Matrix& left, const Panels& right, const Target& target) {
  const Kernels& simd = kernels();
  const bool reused = right.columns > int64_t{right.panel_vectors} * simd.lanes;
  if (std::abs(left.column_stride) <= kNearStride || (!reused && left.row_stride != 1)) {
    return simd.multiply_panels(left, right, target);
  }
  // A band that fits the first cache is as good by columns, which spares transposing it.
  if (left.row_stride == 1 && left.columns <= kShallowDepth) {
    const Scratch<float> packed(left.columns * kShallowBandRows);
    for (int64_t row = 0; row < left.rows; row += kShallowBandRows) {
      const Matrix band = rows_of(left, row, kShallowBandRows);
      simd.copy(transposed(band), packed.data(), kShallowBandRows);
      simd.multiply_panels({packed.data(), band.rows, band.columns, 1, kShallowBandRows}, right,
                           target_at(target, row, 0));
    }
    return;
  }
  const int64_t stride = spread_stride(left.columns);
  const Scratch<float> packed(std::min(left.rows, kPackedRows) * stride);
  for (int64_t row = 0; row < left.rows; row += kPackedRows) {
    const Matrix band = rows_of(left, row, kPackedRows);
    simd.copy(band, packed.data(), stride);
    simd.multiply_panels(row_major(packed.data(), band.rows, band.columns, stride), right,
                         target_at(target, row, 0));
  }
}

struct Blocking {
  int64_t depth;
  int64_t columns;
};

Blocking blocking_for(int64_t depth, int64_t columns) {
  constexpr int64_t kUnit = 64;  // A multiple of every panel's width.
  const int64_t block_depth = block_size(depth, kBlockDepth, 16);
  if (block_depth * columns <= block_floats()) return {block_depth, columns};
  return {block_depth, block_size(columns, block_floats() / block_depth / kUnit * kUnit, kUnit)};
}

void multiply_with_packing(const Matrix& left, const Matrix& right, const Target& target) {
  const Blocking blocking = blocking_for(right.rows, right.columns);
  const int64_t width = panel_width(right.columns);
  const Scratch<float> packed(blocking.depth * round_up(blocking.columns, width));
  for (int64_t column = 0; column < right.columns; column += blocking.columns) {
    for (int64_t p = 0; p < right.rows; p += blocking.depth) {
      const Matrix block = columns_of(rows_of(right, p, blocking.depth), column, blocking.columns);
      pack_panels(block, width, block.rows, packed.data());
      multiply_block(columns_of(left, p, blocking.depth),
                     packed_panels(packed.data(), block.rows, block.columns, width),
                     target_at(target, 0, column, p > 0));
    }
  }
}

/// The depth of the blocks of a right operand that is not packed.
int64_t depth_in_place(const Matrix& left, const Matrix& right) {
  if (std::min(right.columns, std::abs(right.row_stride)) > kNearStride) {
    // More streams hinder the prefetcher, and fewer mean more passes over the result.
    return left.rows <= 4 ? kStreams : 2 * kStreams;
  }
  // Where both operands take a new cache line at each step, narrow vectors make the steps so short
  // that the second cache falls behind. Shallow blocks stay in the first.
  const bool crowded =
      kernels().lanes < 16 && std::abs(left.column_stride) >= 16 && right.columns > 16;
  return block_size(right.rows, crowded ? kShallowDepth : kBlockDepth, 16);
}

bool is_worth_packing(const Matrix& left, const Matrix& right) {
  const bool near = std::abs(right.row_stride) <= kNearStride || right.rows == 1;
  return !has_contiguous_rows(right) || (!near && left.rows > kFewRows);
}

bool takes_one_pass(const Matrix& left, const Matrix& right) {
  return right.rows <= (is_worth_packing(left, right) ? kBlockDepth : depth_in_place(left, right));
}

void multiply_by_panels(const Matrix& left, const Matrix& right, const Target& target) {
  if (is_worth_packing(left, right)) return multiply_with_packing(left, right, target);
  const Kernels& simd = kernels();
  // Narrower tiles are higher, so that seven or eight rows too need one pass only.
  const int vectors =
      left.rows == 7 || left.rows == 8 ? std::min(simd.panel_vectors, 3) : simd.panel_vectors;
  const int64_t depth = depth_in_place(left, right);
  for (int64_t p = 0; p < right.rows; p += depth) {
    const Panels panels{right.data + p * right.row_stride, right.columns, right.row_stride,
                        int64_t{vectors} * simd.lanes, vectors};
    multiply_block(columns_of(left, p, depth), panels, target_at(target, 0, 0, p > 0));
  }
}

/// Computes the result's transpose, whose rows fill vectors where the result's are too short.
void multiply_transposed(const Matrix& left, const Matrix& right, const Target& target) {
  constexpr int64_t kBandRows = 1024;
  const Scratch<float> sums(std::min(left.rows, kBandRows) * right.columns);
  for (int64_t row = 0; row < left.rows; row += kBandRows) {
    const Matrix band = rows_of(left, row, kBandRows);
    multiply_by_panels(transposed(right), transposed(band), {sums.data(), band.rows, false});
    for (int64_t j = 0; j < right.columns; ++j) {
      const float* from = sums.data() + j * band.rows;
      float* to = target_at(target, row, j).data;
      for (int64_t i = 0; i < band.rows; ++i, to += target.row_stride) {
        *to = target.accumulate ? *to + from[i] : from[i];
      }
    }
  }
}

/// `right` is the small operand, and is copied if its columns are not contiguous.
void multiply_by_dots(const Matrix& left, const Matrix& right, const Target& target,
                      int64_t column_stride) {
  const Kernels& simd = kernels();
  const int64_t depth = block_size(right.rows, kBlockDepth * simd.lanes, 16);
  const Scratch<float> packed(has_contiguous_columns(right) ? 0 : depth * right.columns);
  for (int64_t p = 0; p < right.rows; p += depth) {
    Matrix block = rows_of(right, p, depth);
    if (packed.data()) {
      simd.copy(transposed(block), packed.data(), block.rows);
      block = {packed.data(), block.rows, block.columns, 1, block.rows};
    }
    simd.multiply_dots(columns_of(left, p, depth), block, target_at(target, 0, 0, p > 0),
                       column_stride);
  }
}

/// The rough cost, in vector multiplications, of one row's dot products with `count` columns.
int64_t cost_of_dots(int64_t depth, int64_t count) {
  constexpr int64_t kSumAcrossLanes = 4;
  return (count > 2 ? round_up(count, 4) : count) *
         (divide_up(depth, kernels().lanes) * 5 / 4 + kSumAcrossLanes);
}

/// Whether dot products beat panels that are less than one vector wide.
bool is_narrow(int64_t depth, int64_t columns) {
  return columns < kernels().lanes && cost_of_dots(depth, columns) < depth;
}

/// Whether dot products beat packing a right operand whose columns are contiguous.
bool is_low(int64_t rows, int64_t depth) {
  return rows <= kFewRows &&
         cost_of_dots(depth, rows) < depth * (rows + kPackingCost) / kernels().lanes;
}

/// The size of each of at most `parts` parts.
int64_t share(int64_t extent, int parts, int64_t unit) {
  return round_up(divide_up(extent, parts), unit);
}

/// Gives each thread a part of the inner extent, and adds up their results in order.
void split_depth(const Matrix& left, const Matrix& right, float* result, int threads) {
  const int64_t depth = share(left.columns, threads, 16);
  const int tasks = static_cast<int>(divide_up(left.columns, depth));
  const int64_t size = left.rows * right.columns;
  const int64_t stride = round_up(size, 32);
  const Scratch<float> others((tasks - 1) * stride);
  run_tasks(tasks, [&](int task) {
    multiply(columns_of(left, task * depth, depth), rows_of(right, task * depth, depth),
             task == 0 ? result : others.data() + (task - 1) * stride, false);
  });
  for (int task = 1; task < tasks; ++task) {
    combine_into(result, others.data() + (task - 1) * stride, size, DType::F32, Combiner::Sum);
  }
}

/// Gives each thread a rectangle of the result, of the shape that is quickest to finish.
void split_result(const Matrix& left, const Matrix& right, float* result, int threads) {
  int64_t height = 0;
  int64_t width = 0;
  int64_t least_cost = INT64_MAX;
  for (int across = 1; across <= threads; ++across) {
    const int64_t rows = std::min(left.rows, share(left.rows, threads / across, 4));
    const int64_t columns = std::min(right.columns, share(right.columns, across, 64));
    // Each thread also reads its rows of the left operand, and packs its columns of the right.
    const int64_t cost = rows * columns + 8 * rows + 16 * columns;
    if (cost >= least_cost) continue;
    least_cost = cost;
    height = rows;
    width = columns;
  }
  const int64_t across = divide_up(right.columns, width);
  // Each block of columns is packed and multiplied by itself anyway, so another thread can take it.
  const int64_t strip = left.rows > kFewRows ? blocking_for(right.rows, width).columns : width;
  const auto strips = static_cast<int>(divide_up(width, strip));
  run_pieces(static_cast<int>(divide_up(left.rows, height) * across), strips, [&](int piece) {
    const int64_t row = piece / strips / across * height;
    const int64_t skipped = piece % strips * strip;
    const int64_t column = piece / strips % across * width + skipped;
    if (column >= right.columns) return;
    multiply_into(rows_of(left, row, height),
                  columns_of(right, column, std::min(strip, width - skipped)),
                  target_at({result, right.columns, false}, row, column));
  });
}

}  // namespace

int threads_for_multiplications(double multiplications) {
  constexpr double kPerThread = 1 << 18;
  return static_cast<int>(std::clamp<double>(multiplications / kPerThread, 1, thread_count()));
}

void multiply_into(const Matrix& left, const Matrix& right, const Target& target) {
  const int64_t rows = left.rows;
  const int64_t depth = left.columns;
  const int64_t columns = right.columns;
  if (rows == 0 || columns == 0) return;
  if (depth == 0) {
    if (!target.accumulate) fill_zeros(target.data, rows, columns, target.row_stride);
  } else if (rows < columns && right.row_stride == 1 && is_low(rows, depth)) {
    multiply_by_dots(transposed(right), transposed(left), {target.data, 1, target.accumulate},
                     target.row_stride);
  } else if (left.column_stride == 1 && is_narrow(depth, columns)) {
    multiply_by_dots(left, right, target, 1);
  } else if (left.row_stride == 1 && 2 * columns <= kernels().lanes && rows > columns &&
             depth >= 4 * columns) {
    multiply_transposed(left, right, target);
  } else {
    multiply_by_panels(left, right, target);
  }
}

void multiply_spread(const Matrix& left, const Matrix& right, const Target& target) {
  const Kernels& simd = kernels();
  if (2 * right.columns <= simd.lanes) return multiply_into(left, right, target);
  const int64_t width = panel_width(right.columns);
  const Scratch<float> packed(right.rows * round_up(right.columns, width));
  pack_panels(right, width, right.rows, packed.data());
  simd.multiply_panels(left, packed_panels(packed.data(), right.rows, right.columns, width),
                       target);
}

void multiply(const Matrix& left, const Matrix& right, float* result, bool accumulate) {
  if (!accumulate || right.columns == 0 || takes_one_pass(left, right)) {
    return multiply_into(left, right, {result, right.columns, accumulate});
  }
  const int64_t band_rows = std::max(block_floats() / right.columns, kPackedRows);
  const Scratch<float> product(std::min(left.rows, band_rows) * right.columns);
  for (int64_t row = 0; row < left.rows; row += band_rows) {
    const Matrix band = rows_of(left, row, band_rows);
    multiply_into(band, right, {product.data(), right.columns, false});
    combine_into(result + row * right.columns, product.data(), band.rows * right.columns,
                 DType::F32, Combiner::Sum);
  }
}

void multiply_in_parallel(const Matrix& left, const Matrix& right, float* result) {
  const int64_t rows = left.rows;
  const int64_t depth = left.columns;
  const int64_t columns = right.columns;
  if (rows == 0 || columns == 0) return;
  // A thin product is bound by its loads and stores, which cost about eight multiplications each.
  const auto padded = [](int64_t extent) { return static_cast<double>(extent + 8); };
  const int threads = threads_for_multiplications(padded(rows) * padded(depth) * padded(columns));
  constexpr int64_t kSmallResult = 1 << 15;
  if (threads == 1 || depth == 0) {
    multiply(left, right, result, false);
  } else if (rows * columns <= kSmallResult && depth >= threads * std::max(rows, columns)) {
    split_depth(left, right, result, threads);
  } else {
    split_result(left, right, result, threads);
  }
}

// A narrow operand is packed as its transpose, and any other as panels of all its rows.

int64_t packed_size(int64_t rows, int64_t columns) {
  if (columns == 0 || is_narrow(rows, columns)) return rows * columns;
  return rows * round_up(columns, panel_width(columns));
}

void pack_stacked(ArrayRef<Matrix> parts, float* packed) {
  if (parts.empty() || parts[0].rows == 0 || parts[0].columns == 0) return;
  const int64_t height = parts[0].rows;
  const int64_t depth = height * count_of(parts);
  const int64_t columns = parts[0].columns;
  if (is_narrow(depth, columns)) {
    for (int i = 0; i < count_of(parts); ++i) {
      kernels().copy(transposed(parts[i]), packed + i * height, depth);
    }
    return;
  }
  const int64_t width = panel_width(columns);
  const int64_t each =
      share(columns, threads_for_multiplications(8 * static_cast<double>(depth * columns)), width);
  run_tasks(static_cast<int>(divide_up(columns, each)), [&](int task) {
    for (int i = 0; i < count_of(parts); ++i) {
      pack_panels(columns_of(parts[i], task * each, each), width, depth,
                  packed + task * each * depth + i * height * width);
    }
  });
}

void pack_right(const Matrix& right, float* packed) { pack_stacked(right, packed); }

void multiply_packed(const Matrix& left, const float* packed, int64_t columns, float* result) {
  const int64_t depth = left.columns;
  if (left.rows == 0 || depth == 0 || columns == 0 || is_narrow(depth, columns)) {
    return multiply(left, {packed, depth, columns, 1, depth}, result, false);
  }
  const Blocking blocking = blocking_for(depth, columns);
  const int64_t width = panel_width(columns);
  for (int64_t column = 0; column < columns; column += blocking.columns) {
    for (int64_t p = 0; p < depth; p += blocking.depth) {
      multiply_block(columns_of(left, p, blocking.depth),
                     packed_panels(packed + column * depth + p * width, depth,
                                   std::min(blocking.columns, columns - column), width),
                     {result + column, columns, p > 0});
    }
  }
}

}  // namespace bellows::cpu
