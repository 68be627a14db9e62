#pragma once

#include "bellows/backends/cpu/native/kernels.h"
#include "bellows/backends/cpu/native/simd/vector.h"

// Each map of WinogradKernels is one map of a line, applied along both axes of a square.

namespace bellows::cpu::BELLOWS_ISA {

struct PatchLine {
  static constexpr int kFrom = 4;
  static constexpr int kTo = 4;
  [[gnu::always_inline]] static Floats at(int i, const Floats (&d)[kFrom]) {
    return i == 0 ? d[0] - d[2] : i == 1 ? d[1] + d[2] : i == 2 ? d[2] - d[1] : d[3] - d[1];
  }
};

struct TapLine {
  static constexpr int kFrom = 3;
  static constexpr int kTo = 4;
  [[gnu::always_inline]] static Floats at(int i, const Floats (&g)[kFrom]) {
    const Floats ends = g[0] + g[2];
    return i == 0 ? g[0] : i == 1 ? (ends + g[1]) * 0.5F : i == 2 ? (ends - g[1]) * 0.5F : g[2];
  }
};

struct TransposedTapLine {
  static constexpr int kFrom = 4;
  static constexpr int kTo = 3;
  [[gnu::always_inline]] static Floats at(int i, const Floats (&m)[kFrom]) {
    return i == 1 ? (m[1] - m[2]) * 0.5F : (m[1] + m[2]) * 0.5F + m[i == 0 ? 0 : 3];
  }
};

struct TileLine {
  static constexpr int kFrom = 4;
  static constexpr int kTo = 2;
  [[gnu::always_inline]] static Floats at(int i, const Floats (&m)[kFrom]) {
    return i == 0 ? m[1] + m[2] + m[0] : m[1] - m[2] + m[3];
  }
};

struct TransposedTileLine {
  static constexpr int kFrom = 2;
  static constexpr int kTo = 4;
  [[gnu::always_inline]] static Floats at(int i, const Floats (&y)[kFrom]) {
    return i == 0 ? y[0] : i == 1 ? y[0] + y[1] : i == 2 ? y[0] - y[1] : y[1];
  }
};

/// Maps one vector of channels. `read` and `write` take a row-major place in the square.
template <typename Line, typename Read, typename Write>
BELLOWS_INLINE void map_square(Read read, Write write) {
  Floats columns[Line::kTo][Line::kFrom];
  BELLOWS_UNROLL
  for (int y = 0; y < Line::kFrom; ++y) {
    Floats row[Line::kFrom];
    BELLOWS_UNROLL
    for (int x = 0; x < Line::kFrom; ++x) row[x] = read(y * Line::kFrom + x);
    BELLOWS_UNROLL
    for (int x = 0; x < Line::kTo; ++x) columns[x][y] = Line::at(x, row);
  }
  BELLOWS_UNROLL
  for (int x = 0; x < Line::kTo; ++x) {
    BELLOWS_UNROLL
    for (int y = 0; y < Line::kTo; ++y) write(y * Line::kTo + x, Line::at(y, columns[x]));
  }
}

/// `source` and `target` give the channels at a place. With `Checks`, returns whether all results
/// are finite.
template <typename Line, bool Checks = false, typename Source, typename Destination>
BELLOWS_INLINE bool map_channels(int64_t count, Source source, Destination target) {
  Ints is_spoilt{};
  const auto checked = [&](Floats value) __attribute__((always_inline)) {
    if constexpr (Checks) is_spoilt |= value * 0.0F != 0.0F;
    return value;
  };
  int64_t c = 0;
  for (; c + kLanes <= count; c += kLanes) {
    map_square<Line>([&](int place) { return load(source(place) + c); },
                     [&](int place, Floats value) { store(target(place) + c, checked(value)); });
  }
  if (const int rest = static_cast<int>(count - c)) {
    map_square<Line>(
        [&](int place) { return load_first(source(place) + c, rest); },
        [&](int place, Floats value) { store_first(target(place) + c, checked(value), rest); });
  }
  int any = 0;
  BELLOWS_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) any |= is_spoilt[lane];
  return any == 0;
}

template <typename Element>
BELLOWS_INLINE auto strided_places(Element* first, int64_t stride) {
  return [=](int place) { return first + place * stride; };
}

template <typename Element, int Count>
BELLOWS_INLINE auto listed_places(const Places<Element, Count>& places) {
  return [places](int place) { return places.at[place]; };
}

[[gnu::flatten]] inline void from_patch(const Places<const float, 16>& pixels, int64_t count,
                                        float* components, int64_t stride) {
  map_channels<PatchLine>(count, listed_places(pixels), strided_places(components, stride));
}

[[gnu::flatten]] inline void from_taps(const float* taps, int64_t tap_stride, int64_t count,
                                       float* components, int64_t stride) {
  map_channels<TapLine>(count, strided_places(taps, tap_stride),
                        strided_places(components, stride));
}

[[gnu::flatten]] inline bool to_tile(const float* components, int64_t stride, int64_t count,
                                     const Places<float, 4>& pixels) {
  return map_channels<TileLine, true>(count, strided_places(components, stride),
                                      listed_places(pixels));
}

[[gnu::flatten]] inline void from_tile(const Places<const float, 4>& pixels, int64_t count,
                                       float* components, int64_t stride) {
  map_channels<TransposedTileLine>(count, listed_places(pixels),
                                   strided_places(components, stride));
}

[[gnu::flatten]] inline bool to_taps(const float* components, int64_t stride, int64_t count,
                                     float* taps, int64_t tap_stride) {
  return map_channels<TransposedTapLine, true>(count, strided_places(components, stride),
                                               strided_places(taps, tap_stride));
}

}  // namespace bellows::cpu::BELLOWS_ISA
