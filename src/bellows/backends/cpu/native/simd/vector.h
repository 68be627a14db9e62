#pragma once

// The linker keeps one copy of each inline function, whatever flags it was built with. So the code
// in this folder lives in a namespace for each instruction set, and calls no inline function from
// outside it, not even std::min.

#include <cstdint>
#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#define BELLOWS_INLINE [[gnu::always_inline]] inline

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define BELLOWS_UNROLL _Pragma("GCC unroll 32")

namespace bellows::cpu::BELLOWS_ISA {

#if defined(__AVX512F__)
inline constexpr int kLanes = 16;
inline constexpr int kRegisters = 32;
#elif defined(__AVX2__)
inline constexpr int kLanes = 8;
inline constexpr int kRegisters = 16;
#elif defined(__aarch64__)
inline constexpr int kLanes = 4;
inline constexpr int kRegisters = 32;
#else
inline constexpr int kLanes = 4;
inline constexpr int kRegisters = 16;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using UnalignedFloats = float __attribute__((vector_size(4 * kLanes), aligned(4)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using LaneNumbers = std::make_integer_sequence<int, kLanes>;

BELLOWS_INLINE constexpr int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

template <int... Lane>
BELLOWS_INLINE Ints lane_numbers(std::integer_sequence<int, Lane...>) {
  return Ints{Lane...};
}
BELLOWS_INLINE Ints lane_numbers() { return lane_numbers(LaneNumbers{}); }

// Subtracting zero keeps every value, where adding it would lose -0.
BELLOWS_INLINE Floats splat(float value) { return value - Floats{}; }

/// Gives `b` where either is NaN.
BELLOWS_INLINE Floats greater(Floats a, Floats b) { return a > b ? a : b; }

BELLOWS_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
#if defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__)
  return _mm256_fmadd_ps(a, b, c);
#else
  return a * b + c;
#endif
}

BELLOWS_INLINE Floats load(const float* from) {
  return *reinterpret_cast<const UnalignedFloats*>(from);
}

BELLOWS_INLINE void store(float* to, Floats value) {
  *reinterpret_cast<UnalignedFloats*>(to) = value;
}

/// Reads 1 to kLanes floats. The other lanes are zero.
BELLOWS_INLINE Floats load_first(const float* from, int count) {
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1U << count) - 1), from);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(from, reinterpret_cast<__m256i>(lane_numbers() < count));
#else
  return Floats{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, count > 3 ? from[3] : 0};
#endif
}

/// Writes 1 to kLanes floats.
BELLOWS_INLINE void store_first(float* to, Floats value, int count) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, static_cast<__mmask16>((1U << count) - 1), value);
#else
  if (count == kLanes) return store(to, value);
#if defined(__AVX2__)
  // A masked store takes dozens of cycles before Zen 4.
  __m128 rest = _mm256_castps256_ps128(value);
  if (count & 4) {
    _mm_storeu_ps(to, rest);
    rest = _mm256_extractf128_ps(value, 1);
    to += 4;
  }
#else
  const Floats rest = value;
#endif
  if (count & 3) to[0] = rest[0];
  if (count & 2) to[1] = rest[1];
  if ((count & 3) == 3) to[2] = rest[2];
#endif
}

/// Views `a` and `b` as alternating even and odd blocks of `Size` lanes, and interleaves their
/// even blocks, or their odd ones.
template <int Size, bool Odd, int... Lane>
BELLOWS_INLINE Floats interleave(Floats a, Floats b, std::integer_sequence<int, Lane...>) {
  return __builtin_shufflevector(
      a, b, ((Lane & Size ? kLanes + Lane - Size : Lane) + (Odd ? Size : 0))...);
}

template <int Size, bool Odd>
BELLOWS_INLINE Floats interleave(Floats a, Floats b) {
  return interleave<Size, Odd>(a, b, LaneNumbers{});
}

/// Lane i of the result is the sum of all lanes of `vectors[i]`. Overwrites `vectors`.
template <int Count, int Size = kLanes / 2>
BELLOWS_INLINE Floats sum_each(Floats (&vectors)[Count]) {
  constexpr int kPairs = lesser(Size, Count);
  BELLOWS_UNROLL
  for (int i = 0; i < kPairs; ++i) {
    const Floats a = vectors[i];
    const Floats b = vectors[(i + Size) % Count];
    vectors[i] = interleave<Size, false>(a, b) + interleave<Size, true>(a, b);
  }
  if constexpr (Size > 1) {
    return sum_each<Count, Size / 2>(vectors);
  } else {
    return vectors[0];
  }
}

/// Fills all lanes with the greatest.
template <int Size = kLanes / 2>
BELLOWS_INLINE Floats greatest_lane(Floats value) {
  value = greater(interleave<Size, false>(value, value), interleave<Size, true>(value, value));
  if constexpr (Size > 1) {
    return greatest_lane<Size / 2>(value);
  } else {
    return value;
  }
}

}  // namespace bellows::cpu::BELLOWS_ISA
