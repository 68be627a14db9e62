#pragma once

#include "bellows/backends/cpu/native/kernels.h"
#include "bellows/backends/cpu/native/simd/widen.h"

namespace bellows::cpu::BELLOWS_ISA {

/// Within each four lanes, alternates the low two of `a` and `b`, or the high two.
template <bool High, int... Lane>
BELLOWS_INLINE Floats zip(Floats a, Floats b, std::integer_sequence<int, Lane...>) {
  return __builtin_shufflevector(
      a, b, (Lane / 4 * 4 + Lane % 4 / 2 + (High ? 2 : 0) + Lane % 2 * kLanes)...);
}

template <int Size>
BELLOWS_INLINE void swap_blocks(Floats (&square)[kLanes]) {
  if constexpr (Size < kLanes) {
    BELLOWS_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (i & Size) continue;
      const Floats a = square[i];
      const Floats b = square[i | Size];
      square[i] = interleave<Size, false>(a, b);
      square[i | Size] = interleave<Size, true>(a, b);
    }
    swap_blocks<2 * Size>(square);
  }
}

BELLOWS_INLINE void transpose(Floats (&square)[kLanes]) {
  BELLOWS_UNROLL
  for (int i = 0; i < kLanes; i += 4) {
    const Floats even_low = zip<false>(square[i], square[i + 2], LaneNumbers{});
    const Floats even_high = zip<true>(square[i], square[i + 2], LaneNumbers{});
    const Floats odd_low = zip<false>(square[i + 1], square[i + 3], LaneNumbers{});
    const Floats odd_high = zip<true>(square[i + 1], square[i + 3], LaneNumbers{});
    square[i] = zip<false>(even_low, odd_low, LaneNumbers{});
    square[i + 1] = zip<true>(even_low, odd_low, LaneNumbers{});
    square[i + 2] = zip<false>(even_high, odd_high, LaneNumbers{});
    square[i + 3] = zip<true>(even_high, odd_high, LaneNumbers{});
  }
  swap_blocks<4>(square);
}

template <bool Whole, typename Element>
BELLOWS_INLINE void copy_square(const Element* from, int64_t column_stride, int rows, int columns,
                                float* to, int64_t row_stride) {
  Floats square[kLanes];
  BELLOWS_UNROLL
  for (int j = 0; j < kLanes; ++j, from += column_stride) {
    // Columns that lie far apart are beyond the prefetcher.
    if (Whole) __builtin_prefetch(from + kLanes * column_stride);
    square[j] = Whole ? load(from) : j < columns ? load_first(from, rows) : Floats{};
  }
  transpose(square);
  BELLOWS_UNROLL
  for (int i = 0; i < kLanes; ++i, to += row_stride) {
    if constexpr (Whole) {
      store(to, square[i]);
    } else if (i < rows) {
      store_first(to, square[i], columns);
    }
  }
}

template <typename Element>
void copy_from_columns(const Element* data, StoredMatrix source, float* target,
                       int64_t row_stride) {
  for (int64_t j = 0; j < source.columns; j += kLanes) {
    const int columns = static_cast<int>(lesser(kLanes, source.columns - j));
    for (int64_t i = 0; i < source.rows; i += kLanes) {
      const int rows = static_cast<int>(lesser(kLanes, source.rows - i));
      const Element* from = data + j * source.column_stride + i;
      float* to = target + i * row_stride + j;
      if (rows == kLanes && columns == kLanes) {
        copy_square<true>(from, source.column_stride, rows, columns, to, row_stride);
      } else {
        copy_square<false>(from, source.column_stride, rows, columns, to, row_stride);
      }
    }
  }
}

template <typename Element>
void copy_from(const Element* data, StoredMatrix source, float* target, int64_t row_stride) {
  const bool contiguous = source.column_stride == 1 || source.columns == 1;
  if (!contiguous && source.column_stride != 0 && source.row_stride == 1) {
    return copy_from_columns(data, source, target, row_stride);
  }
  const int rest = static_cast<int>(source.columns % kLanes);
  const int64_t whole = source.columns - rest;
  for (int64_t i = 0; i < source.rows; ++i) {
    const Element* from = data + i * source.row_stride;
    float* to = target + i * row_stride;
    if (contiguous) {
      for (int64_t j = 0; j < whole; j += kLanes) store(to + j, load(from + j));
      if (rest) store_first(to + whole, load_first(from + whole, rest), rest);
    } else if (source.column_stride == 0) {
      const Floats value = splat(widened(from));
      for (int64_t j = 0; j < whole; j += kLanes) store(to + j, value);
      if (rest) store_first(to + whole, value, rest);
    } else {
      for (int64_t j = 0; j < source.columns; ++j) to[j] = widened(from + j * source.column_stride);
    }
  }
}

inline void copy(const StoredMatrix& source, float* target, int64_t row_stride) {
  with_elements(source, [&](const auto* data) { copy_from(data, source, target, row_stride); });
}

inline void copy_to_panels(const StoredMatrix& source, int64_t width, int64_t panel_stride,
                           float* target) {
  // So many rows are read side by side, from end to end, as the processor's prefetcher expects.
  constexpr int64_t kStreams = 8;
  const int64_t stride = source.row_stride;
  const int64_t columns = source.columns;
  with_elements(source, [=, rows = source.rows](const auto* data) {
    for (int64_t row = 0; row < rows; row += kStreams) {
      const int64_t height = lesser(kStreams, rows - row);
      float* panel = target + row * width;
      for (int64_t first = 0; first < columns; first += width, panel += panel_stride) {
        for (int64_t j = 0; j < width && first + j < columns; j += kLanes) {
          const auto* from = data + row * stride + first + j;
          const int count = static_cast<int>(lesser(kLanes, columns - first - j));
          if (count == kLanes && height == kStreams) {
            BELLOWS_UNROLL
            for (int i = 0; i < kStreams; ++i)
              store(panel + i * width + j, load(from + i * stride));
          } else {
            for (int i = 0; i < height; ++i)
              store(panel + i * width + j, load_first(from + i * stride, count));
          }
        }
      }
    }
  });
}

inline void scale_rows(float* data, int64_t rows, int64_t columns, int64_t row_stride,
                       const float* factors) {
  const int rest = static_cast<int>(columns % kLanes);
  const int64_t whole = columns - rest;
  for (int64_t i = 0; i < rows; ++i, data += row_stride) {
    const float factor = factors[i];
    for (int64_t j = 0; j < whole; j += kLanes) store(data + j, load(data + j) * factor);
    if (rest) store_first(data + whole, load_first(data + whole, rest) * factor, rest);
  }
}

}  // namespace bellows::cpu::BELLOWS_ISA
