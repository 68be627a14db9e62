#pragma once

#include "bellows/backends/cpu/native/kernels.h"
#include "bellows/backends/cpu/native/simd/vector.h"
#include "bellows/ir/random.h"

namespace bellows::cpu::BELLOWS_ISA {

inline constexpr float kHidden = -__builtin_inff();

/// e^x for x <= 0, to a relative 3e-7, and NaN for NaN. Gives zero below e^-87, which is near the
/// least normal float.
BELLOWS_INLINE Floats exp_of_negative(Floats x) {
  // Adding this rounds to an integer, and leaves that integer's biased exponent in the low bits.
  constexpr float kRounder = 0x1.8p23F + 127;
  const Floats shifted = multiply_add(x, splat(1.44269504F), splat(kRounder));
  const Floats twos = shifted - kRounder;
  // ln 2 in two parts, of which the first multiplies exactly.
  Floats rest = multiply_add(twos, splat(-0.693359375F), x);
  rest = multiply_add(twos, splat(2.12194440e-4F), rest);
  // A minimax polynomial on [-ln 2 / 2, ln 2 / 2].
  Floats series = multiply_add(rest, splat(8.28929059e-3F), splat(4.18978221e-2F));
  series = multiply_add(series, rest, splat(0.166676521F));
  series = multiply_add(series, rest, splat(0.499991506F));
  series = multiply_add(series, rest, splat(0.999999701F));
  series = multiply_add(series, rest, splat(1));
  const auto power = reinterpret_cast<Floats>(reinterpret_cast<Ints>(shifted) << 23);
  return x < -87.0F ? Floats{} : series * power;
}

/// What to subtract from scores. A query that sees no key must not get -inf minus -inf.
BELLOWS_INLINE Floats shift_for(Floats greatest) {
  return greatest == kHidden ? Floats{} : greatest;
}

BELLOWS_INLINE Floats normalizer_for(Floats sum) { return sum == 0 ? Floats{} : 1 / sum; }

/// Long sums are taken in blocks of this many keys, for accuracy.
inline constexpr int64_t kSummedKeys = 128;

/// Sums `term(place)` over the keys, for `Vectors` vectors of queries from `first` on.
template <int Vectors, typename Term>
BELLOWS_INLINE void sum_over_keys(const Strip& strip, int64_t first, Floats (&sums)[Vectors],
                                  Term term) {
  BELLOWS_UNROLL
  for (Floats& sum : sums) sum = Floats{};
  for (int64_t start = 0; start < strip.keys; start += kSummedKeys) {
    Floats block[Vectors] = {};
    for (int64_t j = start; j < lesser(start + kSummedKeys, strip.keys); ++j) {
      BELLOWS_UNROLL
      for (int v = 0; v < Vectors; ++v) block[v] += term(j * strip.width + first + v * kLanes, v);
    }
    BELLOWS_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[v] += block[v];
  }
}

/// Replaces the scores of `Vectors` vectors of queries by their shifted exponentials.
template <int Vectors>
BELLOWS_INLINE void exponentiate(const Strip& strip, int64_t first,
                                 Floats (&normalizers)[Vectors]) {
  Floats shifts[Vectors];
  BELLOWS_UNROLL
  for (Floats& shift : shifts) shift = splat(kHidden);
  for (int64_t j = 0; j < strip.keys; ++j) {
    const int64_t blind_queries = j - strip.diagonal - first;
    BELLOWS_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const int64_t place = j * strip.width + first + v * kLanes;
      Floats score = load(strip.scores + place) * strip.scale;
      if (strip.bias) score += load(strip.bias + place);
      if (blind_queries > 0) {
        const Ints hidden = lane_numbers() + v * kLanes < static_cast<int>(blind_queries);
        score = hidden ? splat(kHidden) : score;
      }
      store(strip.scores + place, score);
      shifts[v] = greater(shifts[v], score);
    }
  }
  BELLOWS_UNROLL
  for (Floats& shift : shifts) shift = shift_for(shift);
  sum_over_keys(strip, first, normalizers, [&](int64_t place, int v) {
    const Floats weight = exp_of_negative(load(strip.scores + place) - shifts[v]);
    store(strip.scores + place, weight);
    return weight;
  });
  BELLOWS_UNROLL
  for (Floats& sum : normalizers) sum = normalizer_for(sum);
}

template <int Vectors>
void softmax_lanes(Strip strip, int64_t first, float* result) {
  Floats normalizers[Vectors];
  exponentiate(strip, first, normalizers);
  BELLOWS_UNROLL
  for (int v = 0; v < Vectors; ++v) store(result + first + v * kLanes, normalizers[v]);
}

inline void softmax(const Strip& strip, float* normalizers) {
  int64_t first = 0;
  for (; first + 2 * kLanes <= strip.width; first += 2 * kLanes) {
    softmax_lanes<2>(strip, first, normalizers);
  }
  if (first < strip.width) softmax_lanes<1>(strip, first, normalizers);
  if (!strip.keep) return;
  for (int64_t place = 0; place < strip.keys * strip.width; place += kLanes) {
    store(strip.scores + place, load(strip.scores + place) * load(strip.keep + place));
  }
}

template <int Vectors>
void softmax_backward_lanes(Strip strip, int64_t first, float* gradients) {
  const auto dropped = [&](Floats value, int64_t place) {
    return strip.keep ? value * load(strip.keep + place) : value;
  };
  Floats normalizers[Vectors];
  exponentiate(strip, first, normalizers);
  Floats means[Vectors];
  sum_over_keys(strip, first, means, [&](int64_t place, int v) {
    return load(strip.scores + place) * normalizers[v] * dropped(load(gradients + place), place);
  });
  for (int64_t j = 0; j < strip.keys; ++j) {
    BELLOWS_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const int64_t place = j * strip.width + first + v * kLanes;
      const Floats weight = load(strip.scores + place) * normalizers[v];
      const Floats gradient = dropped(load(gradients + place), place);
      store(gradients + place, weight * (gradient - means[v]) * strip.scale);
      store(strip.scores + place, dropped(weight, place));
    }
  }
}

inline void softmax_backward(const Strip& strip, float* gradients) {
  int64_t first = 0;
  for (; first + 2 * kLanes <= strip.width; first += 2 * kLanes) {
    softmax_backward_lanes<2>(strip, first, gradients);
  }
  if (first < strip.width) softmax_backward_lanes<1>(strip, first, gradients);
}

inline float softmax_row(float* scores, int64_t keys, float scale, const float* bias) {
  const auto lanes_at = [&](int64_t j) { return static_cast<int>(lesser(kLanes, keys - j)); };
  const auto score_at = [&](int64_t j) {
    Floats score = load_first(scores + j, lanes_at(j)) * scale;
    if (bias) score += load_first(bias + j, lanes_at(j));
    return lane_numbers() < lanes_at(j) ? score : splat(kHidden);
  };
  Floats greatest = splat(kHidden);
  for (int64_t j = 0; j < keys; j += kLanes) greatest = greater(greatest, score_at(j));
  const Floats shift = shift_for(greatest_lane(greatest));
  Floats sum[1] = {};
  for (int64_t j = 0; j < keys; j += kLanes) {
    const Floats weight = exp_of_negative(score_at(j) - shift);
    store_first(scores + j, weight, lanes_at(j));
    sum[0] += weight;
  }
  return normalizer_for(sum_each(sum))[0];
}

using Words = uint64_t __attribute__((vector_size(4 * kLanes)));

/// The top 24 bits of `random_bits`, which its last shift does not reach.
BELLOWS_INLINE Words top_random_bits(Words state) {
  static_assert(kRandomShifts[2] >= 24);
  state = (state ^ (state >> kRandomShifts[0])) * kRandomMultipliers[0];
  state = (state ^ (state >> kRandomShifts[1])) * kRandomMultipliers[1];
  return state >> 40;
}

inline void draw_dropout(const Draws& draws, int64_t keys, int64_t width, float* keep) {
  const float rate = draws.rate;
  const Floats factor = splat(1 / (1 - rate));
  for (int64_t first = 0; first < width; first += kLanes) {
    // A word spans two lanes, so even and odd queries draw apart.
    Words even;
    for (int i = 0; i < kLanes / 2; ++i) {
      even[i] = draws.seed + (draws.position + (first + 2 * i) * draws.query_step) * kRandomStep;
    }
    Words odd = even + draws.query_step * kRandomStep;
    for (int64_t j = 0; j < keys; ++j, even += kRandomStep, odd += kRandomStep) {
      const auto bits = reinterpret_cast<Ints>(top_random_bits(even) | top_random_bits(odd) << 32);
      const Floats uniforms = __builtin_convertvector(bits, Floats) * 0x1p-24F;
      store(keep + j * width + first, uniforms >= rate ? factor : Floats{});
    }
  }
}

}  // namespace bellows::cpu::BELLOWS_ISA
