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

/// With one tap, the stride is the line's. Only a tile `AtEdge` may cover pixels outside the image.
template <int Positions, int Taps, int Stride, bool AtEdge>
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
    const auto pixels = static_cast<uint64_t>(line.pixels);
    int64_t place = row.origin + first * line.stride;
    const float* from = row.pixels + place * line.channels;
    BELLOWS_UNROLL
    for (int i = 0; i < kPixels; ++i, place += step, from += step * line.channels) {
      if (AtEdge && static_cast<uint64_t>(place) >= pixels) continue;
      const Floats pixel = part.read(from);
      BELLOWS_UNROLL
      for (int p = 0; p < Positions; ++p) {
        const int tap = i - p * Stride;
        if (tap >= 0 && tap < Taps) meet(p, tap, pixel);
      }
    }
  }

  /// A tile walks across its pixels, which the processor does not foresee. So each vector of
  /// channels fetches its share of the next tile's, in a row that has one for each position.
  [[gnu::always_inline]] void fetch_next(const float* row, int64_t channel) const {
    const float* share = row + (first + Positions) * line.channels + channel * Positions;
    BELLOWS_UNROLL
    for (int i = 0; i < Positions * kLanes; i += 16) __builtin_prefetch(share + i);
  }

  /// The same for the rows of the image that no earlier line has read.
  [[gnu::always_inline]] void fetch_next_pixels(int64_t channel) const {
    if (line.row_count < Stride) return;
    const int64_t skipped = ((first + Positions) * line.channels + channel * Positions) * Stride;
    BELLOWS_UNROLL
    for (int back = 1; back <= Stride; ++back) {
      const float* share = line.rows[line.row_count - back].pixels + skipped;
      BELLOWS_UNROLL
      for (int i = 0; i < Positions * Stride * kLanes; i += 16) __builtin_prefetch(share + i);
    }
  }
};

template <typename Tile, typename Visit>
[[gnu::noinline]] void cover_channels(const TapLine line, int64_t first, Visit visit) {
  const Tile tile{line, first};
  int64_t c = 0;
  for (; c + kLanes <= line.channels; c += kLanes) visit(tile, Channels<false>{c});
  if (c < line.channels) visit(tile, Channels<true>{c, static_cast<int>(line.channels - c)});
}

template <int Taps, int Stride, typename Visit>
void cover_line(const TapLine& line, Visit visit) {
  // Seven sums, seven factors and a pixel fit the registers of every instruction set.
  constexpr int kWide = 7;
  const auto is_inside = [&](int64_t p) {
    return line.row_count > 0 && line.rows[0].origin + p * line.stride >= 0 &&
           line.rows[line.row_count - 1].origin + (p + kWide - 1) * line.stride + Taps <=
               line.pixels;
  };
  int64_t p = 0;
  for (; p + kWide <= line.positions; p += kWide) {
    is_inside(p) ? cover_channels<TapTile<kWide, Taps, Stride, false>>(line, p, visit)
                 : cover_channels<TapTile<kWide, Taps, Stride, true>>(line, p, visit);
  }
  for (; p + 3 <= line.positions; p += 3)
    cover_channels<TapTile<3, Taps, Stride, true>>(line, p, visit);
  for (; p < line.positions; ++p) cover_channels<TapTile<1, Taps, Stride, true>>(line, p, visit);
}

template <int Taps = kMostTapsInRow, typename Visit>
void for_each_tap_tile(const TapLine& line, Visit visit) {
  if constexpr (Taps > 1) {
    if (line.taps < Taps) return for_each_tap_tile<Taps - 1>(line, visit);
    if (line.stride == 2) return cover_line<Taps, 2>(line, visit);
  }
  cover_line<Taps, 1>(line, visit);
}

inline void sum_taps(const TapLine& whole, const float* factors, float* target,
                     int64_t target_stride) {
  for_each_tap_tile(whole, [=]<typename Tile>(Tile tile, auto part) __attribute__((always_inline)) {
    const TapLine& line = tile.line;
    tile.fetch_next_pixels(part.first);
    if (target_stride == line.channels) tile.fetch_next(target, part.first);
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

inline void add_products(const TapLine& whole, const float* factors, float* totals) {
  for_each_tap_tile(whole, [=]<typename Tile>(Tile tile, auto part) __attribute__((always_inline)) {
    const TapLine& line = tile.line;
    tile.fetch_next_pixels(part.first);
    const float* first = factors + tile.first * line.channels;
    tile.fetch_next(factors, part.first);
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
