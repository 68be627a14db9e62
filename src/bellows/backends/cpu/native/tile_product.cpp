#include "bellows/backends/cpu/native/tile_product.h"

#include <atomic>
#include <bit>
#include <cstring>
#include <vector>

#include "bellows/backends/cpu/native/matrix.h"
#include "bellows/backends/cpu/native/scratch.h"
#include "bellows/support/threads.h"

namespace bellows::cpu {
namespace {

constexpr int64_t kRows = TileKernel::kRows;
constexpr int64_t kColumns = TileKernel::kColumns;
constexpr int64_t kMostDepth = TileKernel::kMostDepth;
constexpr int64_t kLeftTile = kRows * TileKernel::kLeftStride;

/// Writes one left tile, with zeros around a small matrix. Returns whether no bit was lost.
bool narrow(const Matrix& part, uint16_t* tile) {
  const Scratch<float> floats(part.column_stride == 1 ? 0 : kRows * kMostDepth);
  if (floats.data()) kernels().copy(part, floats.data(), kMostDepth);
  const int64_t padded = round_up(part.columns, TileKernel::kDepthUnit);
  uint32_t all_bits = 0;
  for (int64_t i = 0; i < kRows; ++i, tile += TileKernel::kLeftStride) {
    const int64_t count = i < part.rows ? part.columns : 0;
    std::fill(tile + count, tile + padded, 0);
    if (count == 0) continue;
    const float* row =
        floats.data() ? floats.data() + i * kMostDepth : part.data + i * part.row_stride;
    for (int64_t j = 0; j < count; ++j) {
      const auto bits = std::bit_cast<uint32_t>(row[j]);
      all_bits |= bits;
      tile[j] = bits >> 16;
    }
  }
  return (all_bits & 0xffff) == 0;
}

/// Writes some columns as [depth / 2, kColumns, 2], with zeros around them.
void pair_rows(const StoredMatrix& part, int64_t depth, uint16_t* panel) {
  if (part.rows < depth || part.columns < kColumns) std::fill_n(panel, depth * kColumns, 0);
  const auto* from = static_cast<const uint16_t*>(part.data);
  const int64_t pairs = part.rows / 2;
  for (int64_t pair = 0; pair < pairs; ++pair, from += 2 * part.row_stride, panel += 2 * kColumns) {
    if (part.row_stride == 1) {
      for (int64_t j = 0; j < part.columns; ++j)
        std::memcpy(panel + 2 * j, from + j * part.column_stride, 2 * sizeof(uint16_t));
    } else {
      for (int64_t j = 0; j < part.columns; ++j) {
        panel[2 * j] = from[j * part.column_stride];
        panel[2 * j + 1] = from[j * part.column_stride + part.row_stride];
      }
    }
  }
  for (int64_t j = 0; j < part.columns && part.rows % 2 == 1; ++j)
    panel[2 * j] = from[j * part.column_stride];
}

}  // namespace

bool suits_tiles(int64_t rows, const StoredMatrix& right) {
  return right.dtype == DType::BF16 && rows >= kRows && right.rows >= 4 * TileKernel::kDepthUnit &&
         right.columns >= 2 * kColumns;
}

bool multiply_in_tiles(const TileKernel& kernel, const Matrix& left, const StoredMatrix& right,
                       WeightCache* cache, float* result) {
  const int64_t depth = round_up(left.columns, TileKernel::kDepthUnit);
  const int64_t down = divide_up(left.rows, kRows);
  const int64_t deep = divide_up(depth, kMostDepth);
  const int64_t across = divide_up(right.columns, kColumns);
  const int threads = threads_for_multiplications(static_cast<double>(left.rows) *
                                                  static_cast<double>(depth * right.columns) / 4);

  const Scratch<uint16_t> tiles(down * deep * kLeftTile);
  std::atomic<bool> is_exact = true;
  share_out(threads, down * deep, [&](int64_t tile) {
    const Matrix part =
        columns_of(rows_of(left, tile / deep * kRows, kRows), tile % deep * kMostDepth, kMostDepth);
    if (is_exact && !narrow(part, tiles.data() + tile * kLeftTile)) is_exact = false;
  });
  if (!is_exact) return false;

  const int64_t panel_floats = depth * kColumns / 2;
  const auto panels = prepare_weight(cache, {kColumns}, across * panel_floats, [&](float* all) {
    share_out(threads, across, [&](int64_t panel) {
      pair_rows(columns_of(right, panel * kColumns, kColumns), depth,
                reinterpret_cast<uint16_t*>(all + panel * panel_floats));
    });
  });

  // A band of the left operand stays in the second cache while the panels pass.
  constexpr int64_t kBandBytes = 512 << 10;
  const int64_t band = std::clamp<int64_t>(kBandBytes / (2 * kRows * depth), 1, down);
  share_out(threads, divide_up(down, band) * across, [&](int64_t task) {
    const int64_t column = task % across * kColumns;
    const auto* panel = static_cast<const uint16_t*>(panels.get()) + column * depth;
    alignas(64) float sums[kRows * kColumns];
    const int64_t first = task / across * band;
    for (int64_t i = first; i < std::min(first + band, down); ++i) {
      for (int64_t p = 0; p < deep; ++p) {
        kernel.multiply(std::min(kMostDepth, depth - p * kMostDepth),
                        tiles.data() + (i * deep + p) * kLeftTile,
                        panel + p * kMostDepth * kColumns, sums, p > 0);
      }
      kernels().copy(row_major(sums, std::min(kRows, left.rows - i * kRows),
                               std::min(kColumns, right.columns - column), kColumns),
                     result + i * kRows * right.columns + column, right.columns);
    }
    kernel.release();
  });
  return true;
}

bool gives_right_products(const TileKernel& kernel) {
  constexpr int64_t kDepth = kMostDepth + TileKernel::kDepthUnit;
  std::vector<float> numbers(kDepth * kColumns);
  std::vector<uint16_t> narrowed(numbers.size());
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    numbers[i] = static_cast<float>(i * i % 13);
    narrowed[i] = std::bit_cast<uint32_t>(numbers[i]) >> 16;
  }
  const Matrix left = row_major(numbers.data(), kRows, kDepth, kDepth);
  const StoredMatrix right{narrowed.data(), DType::BF16, kDepth, kColumns, kColumns, 1};
  std::vector<float> expected(kRows * kColumns);
  std::vector<float> actual(expected.size());
  multiply(left, right, expected.data(), false);
  return multiply_in_tiles(kernel, left, right, nullptr, actual.data()) && actual == expected;
}

}  // namespace bellows::cpu
