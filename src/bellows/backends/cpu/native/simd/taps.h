#pragma once

#include "bellows/backends/cpu/native/kernels.h"
#include "bellows/backends/cpu/native/simd/vector.h"

namespace bellows::cpu::BELLOWS_ISA {

/// Enough independent sums to hide the latency of a multiplication.
inline constexpr int kChains = 4;

/// Some whole vectors of channels, or one that holds the last `lanes`.
template <int Vectors, bool Ragged>
struct Channels {
  static constexpr int kVectors = Vectors;
  int64_t first;
  int lanes;

  [[gnu::always_inline]] Floats read(const float* row, int v) const {
    return Ragged ? load_first(row + first, lanes) : load(row + first + v * kLanes);
  }
  [[gnu::always_inline]] void write(float* row, int v, Floats value) const {
    Ragged ? store_first(row + first, value, lanes) : store(row + first + v * kLanes, value);
  }
};

template <typename Visit>
BELLOWS_INLINE void cover_channels(int64_t channels, Visit visit) {
  int64_t c = 0;
  for (; c + kChains * kLanes <= channels; c += kChains * kLanes) {
    visit(Channels<kChains, false>{c});
  }
  for (; c + kLanes <= channels; c += kLanes) visit(Channels<1, false>{c});
  if (c < channels) visit(Channels<1, true>{c, static_cast<int>(channels - c)});
}

template <int Pixels, typename Part>
BELLOWS_INLINE void sum_taps_of(const Tap* taps, int count, Part part, int64_t offset,
                                int64_t stride, float* target, int64_t target_stride) {
  Floats sums[Pixels][Part::kVectors] = {};
  for (const Tap* tap = taps; tap < taps + count; ++tap) {
    BELLOWS_UNROLL
    for (int v = 0; v < Part::kVectors; ++v) {
      const Floats factor = part.read(tap->factors, v);
      BELLOWS_UNROLL
      for (int p = 0; p < Pixels; ++p) {
        sums[p][v] =
            multiply_add(part.read(tap->pixels + offset + p * stride, v), factor, sums[p][v]);
      }
    }
  }
  BELLOWS_UNROLL
  for (int p = 0; p < Pixels; ++p) {
    BELLOWS_UNROLL
    for (int v = 0; v < Part::kVectors; ++v) part.write(target + p * target_stride, v, sums[p][v]);
  }
}

inline void sum_taps(const Tap* taps, int count, const Pixels& pixels, float* target,
                     int64_t target_stride) {
  constexpr int kTogether = 3;
  const int64_t stride = pixels.stride;
  int64_t p = 0;
  for (; p + kTogether <= pixels.count; p += kTogether) {
    cover_channels(pixels.channels, [&](auto part) {
      sum_taps_of<kTogether>(taps, count, part, p * stride, stride, target + p * target_stride,
                             target_stride);
    });
  }
  for (; p < pixels.count; ++p) {
    cover_channels(pixels.channels, [&](auto part) {
      sum_taps_of<1>(taps, count, part, p * stride, stride, target + p * target_stride,
                     target_stride);
    });
  }
}

inline void add_products(const Tap& tap, const Pixels& pixels, float* totals) {
  cover_channels(pixels.channels, [&]<typename Part>(Part part) {
    Floats sums[Part::kVectors] = {};
    for (int64_t p = 0; p < pixels.count; ++p) {
      BELLOWS_UNROLL
      for (int v = 0; v < Part::kVectors; ++v) {
        sums[v] = multiply_add(part.read(tap.pixels + p * pixels.stride, v),
                               part.read(tap.factors + p * pixels.channels, v), sums[v]);
      }
    }
    BELLOWS_UNROLL
    for (int v = 0; v < Part::kVectors; ++v) part.write(totals, v, part.read(totals, v) + sums[v]);
  });
}

}  // namespace bellows::cpu::BELLOWS_ISA
