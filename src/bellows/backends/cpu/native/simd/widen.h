#pragma once

#include "bellows/backends/cpu/native/gemm.h"
#include "bellows/backends/cpu/native/simd/vector.h"

// Loads of the types that a StoredMatrix may have, each of which float32 holds exactly.

namespace bellows::cpu::BELLOWS_ISA {

enum class BFloat16 : uint16_t {};
enum class Half : uint16_t {};

template <typename Narrow>
BELLOWS_INLINE Ints load_integers(const void* from) {
  using Vector [[gnu::vector_size(sizeof(Narrow) * kLanes)]] = Narrow;
  Vector narrow;
  __builtin_memcpy(&narrow, from, sizeof narrow);
  return __builtin_convertvector(narrow, Ints);
}

BELLOWS_INLINE Floats load(const BFloat16* from) {
#if defined(__AVX512F__)
  const auto bits =
      reinterpret_cast<Ints>(_mm512_maskz_cvtepu16_epi32(0xFFFF, _mm256_loadu_epi16(from)));
#elif defined(__AVX2__)
  const auto bits = reinterpret_cast<Ints>(
      _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
#else
  const Ints bits = load_integers<uint16_t>(from);
#endif
  return reinterpret_cast<Floats>(bits << 16);
}

BELLOWS_INLINE Floats load(const Half* from) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xFFFF, _mm256_loadu_epi16(from));
#elif defined(__AVX2__)
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
#else
  const Ints bits = load_integers<uint16_t>(from);
  const Ints magnitude = bits & 0x7FFF;
  const Ints normal = (magnitude << 13) + ((127 - 15) << 23);
  const auto subnormal =
      reinterpret_cast<Ints>(__builtin_convertvector(magnitude, Floats) * 0x1p-24F);
  const Ints finite = magnitude < 0x400 ? subnormal : normal;
  const Ints wide = magnitude >= 0x7C00 ? normal | 0x7F800000 : finite;
  return reinterpret_cast<Floats>(wide | (bits >> 15 << 31));
#endif
}

BELLOWS_INLINE Floats load(const int8_t* from) {
#if defined(__AVX512F__)
  const auto integers =
      reinterpret_cast<Ints>(_mm512_maskz_cvtepi8_epi32(0xFFFF, _mm_loadu_epi8(from)));
#elif defined(__AVX2__)
  const auto integers = reinterpret_cast<Ints>(
      _mm256_cvtepi8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
#else
  const Ints integers = load_integers<int8_t>(from);
#endif
  return __builtin_convertvector(integers, Floats);
}

/// Reads 1 to kLanes elements. The other lanes are zero.
template <typename Narrow>
BELLOWS_INLINE Floats load_first(const Narrow* from, int count) {
  Narrow padded[kLanes] = {};
  for (int i = 0; i < count; ++i) padded[i] = from[i];
  return load(padded);
}

BELLOWS_INLINE float widened(const float* element) { return *element; }

template <typename Narrow>
BELLOWS_INLINE float widened(const Narrow* element) {
  return load_first(element, 1)[0];
}

/// Calls `visit` with a pointer of the right type to a matrix's elements.
template <typename Visit>
BELLOWS_INLINE void with_elements(const StoredMatrix& matrix, Visit visit) {
  if (matrix.dtype == DType::F32) return visit(static_cast<const float*>(matrix.data));
  if (matrix.dtype == DType::BF16) return visit(static_cast<const BFloat16*>(matrix.data));
  if (matrix.dtype == DType::F16) return visit(static_cast<const Half*>(matrix.data));
  visit(static_cast<const int8_t*>(matrix.data));
}

}  // namespace bellows::cpu::BELLOWS_ISA
