#pragma once

#include "bellows/backends/cpu/native/kernels.h"
#include "bellows/backends/cpu/native/simd/vector.h"

// Depthwise convolutions. A tile is some neighbouring positions of one vector of channels. Each
// pixel under it is loaded once for all the taps that meet it.

namespace bellows::cpu::BELLOWS_ISA {

/// A whole vector of channels, or one that holds the last `lanes`.
template <bool Ragged>
struct Channels {
  int64_t first;
  int lanes;

  [[gnu::always_inline]] Floats read(const float* pixel) const {
    return Ragged ? load_first(pixel + first, lanes) : load(pixel + first);
  }
  [[gnu::always_inline]] void write(float* pixel, Floats value) const {
    Ragged ? store_first(pixel + first, value, lanes) : store(pixel + first, value);
  }
};

/// With one tap, the stride is the line's.
template <int Positions, int Taps, int Stride>
struct TapTile {
  static constexpr int kPositions = Positions;
  static constexpr int kTaps = Taps;
  const TapLine& line;
  int64_t first;

  /// Calls `meet(position, tap, pixel's channels)` for each pair whose pixel is inside the image.
  template <typename Part, typename Meet>
  [[gnu::always_inline]] void for_each_pair(const TapRow& row, Part part, Meet meet) const {
    constexpr int kPixels = (Positions - 1) * Stride + Taps;
    const int64_t step = Taps == 1 ? line.stride : 1;
    const int64_t pixel_stride = step * line.channels;
    const auto pixels = static_cast<uint64_t>(line.pixels);
    int64_t place = row.origin + first * line.stride;
    const float* from = row.pixels + place * line.channels;
    _Pragma("GCC unroll 32") for (int i = 0; i < kPixels;
                                  ++i, place += step, from += pixel_stride) {
      if (__builtin_expect(static_cast<uint64_t>(place) >= pixels, 0)) continue;
      const Floats pixel = part.read(from);
      BELLOWS_UNROLL
      for (int p = 0; p < Positions; ++p) {
        const int tap = i - p * Stride;
        if (tap >= 0 && tap < Taps) meet(p, tap, pixel);
      }
    }
  }
};

/// A tile walks its pixels across, which the processor does not foresee. So each vector of channels
/// fetches its share of the floats that the next tile will be the first to touch.
BELLOWS_INLINE void fetch_share(const float* next, int64_t pixels, int64_t channel) {
  for (int64_t i = 0; i < pixels * kLanes; i += 16) __builtin_prefetch(next + channel * pixels + i);
}

template <int Taps, int Stride, typename Visit>
BELLOWS_INLINE void cover_line(const TapLine& line, Visit visit) {
  const auto cover_channels = [&](auto tile) __attribute__((always_inline)) {
    int64_t c = 0;
    for (; c + kLanes <= line.channels; c += kLanes) visit(tile, Channels<false>{c});
    if (c < line.channels) visit(tile, Channels<true>{c, static_cast<int>(line.channels - c)});
  };
  // Seven sums, seven factors and a pixel fit the registers of every instruction set.
  int64_t p = 0;
  for (; p + 7 <= line.positions; p += 7) cover_channels(TapTile<7, Taps, Stride>{line, p});
  for (; p + 3 <= line.positions; p += 3) cover_channels(TapTile<3, Taps, Stride>{line, p});
  for (; p < line.positions; ++p) cover_channels(TapTile<1, Taps, Stride>{line, p});
}

template <int Taps = kMostTapsInRow, typename Visit>
void for_each_tap_tile(const TapLine& line, Visit visit) {
  if constexpr (Taps > 1) {
    if (line.taps < Taps) return for_each_tap_tile<Taps - 1>(line, visit);
    if (line.stride == 2) return cover_line<Taps, 2>(line, visit);
  }
  cover_line<Taps, 1>(line, visit);
}

template <typename Tile>
BELLOWS_INLINE void fetch_next_pixels(const Tile& tile, int64_t channel) {
  const TapLine& line = tile.line;
  const int64_t pixels = Tile::kPositions * line.stride;
  if (line.stride > 2) return;
  for (const TapRow* row = line.rows + line.row_count - lesser(line.row_count, line.stride);
       row < line.rows + line.row_count; ++row) {
    const int64_t place = row->origin + tile.first * line.stride + pixels + line.taps - 1;
    fetch_share(row->pixels + place * line.channels, pixels, channel);
  }
}

inline void sum_taps(const TapLine& given, const float* factors, float* target,
                     int64_t target_stride) {
  const TapLine line = given;
  for_each_tap_tile(line, [&]<typename Tile>(Tile tile, auto part) __attribute__((always_inline)) {
    fetch_next_pixels(tile, part.first);
    Floats sums[Tile::kPositions] = {};
    for (const TapRow* row = line.rows; row < line.rows + line.row_count; ++row) {
      Floats own[Tile::kTaps];
      BELLOWS_UNROLL
      for (int tap = 0; tap < Tile::kTaps; ++tap)
        own[tap] = part.read(factors + (row->first_tap + tap) * line.channels);
      tile.for_each_pair(*row, part,
                         [&](int p, int tap, Floats pixel) __attribute__((always_inline)) {
                           sums[p] = multiply_add(pixel, own[tap], sums[p]);
                         });
    }
    BELLOWS_UNROLL
    for (int p = 0; p < Tile::kPositions; ++p)
      part.write(target + (tile.first + p) * target_stride, sums[p]);
  });
}

inline void add_products(const TapLine& given, const float* factors, float* totals) {
  const TapLine line = given;
  for_each_tap_tile(line, [&]<typename Tile>(Tile tile, auto part) __attribute__((always_inline)) {
    fetch_next_pixels(tile, part.first);
    const float* first = factors + tile.first * line.channels;
    fetch_share(first + Tile::kPositions * line.channels, Tile::kPositions, part.first);
    Floats own[Tile::kPositions];
    BELLOWS_UNROLL
    for (int p = 0; p < Tile::kPositions; ++p) own[p] = part.read(first + p * line.channels);
    for (const TapRow* row = line.rows; row < line.rows + line.row_count; ++row) {
      Floats sums[Tile::kTaps] = {};
      tile.for_each_pair(*row, part,
                         [&](int p, int tap, Floats pixel) __attribute__((always_inline)) {
                           sums[tap] = multiply_add(pixel, own[p], sums[tap]);
                         });
      BELLOWS_UNROLL
      for (int tap = 0; tap < Tile::kTaps; ++tap) {
        float* total = totals + (row->first_tap + tap) * line.channels;
        part.write(total, part.read(total) + sums[tap]);
      }
    }
  });
}

}  // namespace bellows::cpu::BELLOWS_ISA
