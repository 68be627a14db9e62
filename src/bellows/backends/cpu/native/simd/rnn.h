#pragma once

#include "bellows/backends/cpu/native/simd/softmax.h"

namespace bellows::cpu::BELLOWS_ISA {

struct RnnMath {
  BELLOWS_INLINE static Floats sigmoid(Floats x) {
    const Floats odds = exp_of_negative(x < 0 ? x : -x);
    return (x < 0 ? odds : splat(1)) / (1 + odds);
  }

  // Near 0 the quotient cancels, and Taylor's series is exact to rounding.
  BELLOWS_INLINE static Floats tanh(Floats x) {
    const Floats odds = exp_of_negative(x < 0 ? x + x : -x - x);
    const Floats magnitude = (1 - odds) / (1 + odds);
    const Floats square = x * x;
    Floats series = multiply_add(square, splat(62.0F / 2835), splat(-17.0F / 315));
    series = multiply_add(series, square, splat(2.0F / 15));
    series = multiply_add(series, square, splat(-1.0F / 3));
    return square < 0.09F ? multiply_add(series * square, x, x) : x < 0 ? -magnitude : magnitude;
  }

  BELLOWS_INLINE static Floats relu(Floats x) { return greater(Floats{}, x); }
  BELLOWS_INLINE static Floats complement(Floats x) { return 1 - x; }
  BELLOWS_INLINE static Floats where_positive(Floats y, Floats x) { return y <= 0 ? Floats{} : x; }
};

/// The same lanes of each block of a row.
template <bool Ragged>
struct BlockLanes {
  int64_t first;
  int64_t width;

  [[gnu::always_inline]] void read(const float* row, int count, Floats* blocks) const {
    BELLOWS_UNROLL
    for (int i = 0; i < count; ++i) {
      const float* from = row + i * width + first;
      blocks[i] = Ragged ? load_first(from, static_cast<int>(width - first)) : load(from);
    }
  }

  [[gnu::always_inline]] void write(float* row, int count, const Floats* blocks) const {
    BELLOWS_UNROLL
    for (int i = 0; i < count; ++i) {
      float* to = row + i * width + first;
      Ragged ? store_first(to, blocks[i], static_cast<int>(width - first)) : store(to, blocks[i]);
    }
  }
};

template <typename Visit>
BELLOWS_INLINE void cover_width(int64_t width, Visit visit) {
  int64_t first = 0;
  for (; first + kLanes <= width; first += kLanes) visit(BlockLanes<false>{first, width});
  if (first < width) visit(BlockLanes<true>{first, width});
}

template <RnnMode Kind>
void forward_row(const RnnRow& row, const float* input, const float* hidden, const float* bias,
                 float* trace) {
  cover_width(row.width, [&](auto lanes) {
    constexpr RnnBlocks kBlocks = blocks_of(Kind);
    Floats inputs[kMostRnnBlocks], sums[kMostRnnBlocks], biases[kMostRnnBlocks];
    Floats state[kMostRnnBlocks], results[kMostRnnBlocks];
    lanes.read(input, kBlocks.gates, inputs);
    lanes.read(hidden, kBlocks.gates, sums);
    lanes.read(bias, kBlocks.gates, biases);
    lanes.read(row.state, kBlocks.state, state);
    BELLOWS_UNROLL
    for (int i = 0; i < kBlocks.gates; ++i) sums[i] += biases[i];
    rnn_forward<RnnMath>(Kind, inputs, sums, state, results);
    lanes.write(trace, kBlocks.trace, results);
  });
}

template <RnnMode Kind>
void backward_row(const RnnRow& row, const float* trace, float* carried, float* gradients) {
  cover_width(row.width, [&](auto lanes) {
    constexpr RnnBlocks kBlocks = blocks_of(Kind);
    Floats state[kMostRnnBlocks], saved[kMostRnnBlocks], of_state[kMostRnnBlocks];
    Floats results[kMostRnnBlocks];
    lanes.read(row.state, kBlocks.state, state);
    lanes.read(trace, kBlocks.trace, saved);
    lanes.read(carried, kBlocks.state, of_state);
    rnn_backward<RnnMath>(Kind, state, saved, Floats{}, of_state, results);
    lanes.write(carried, kBlocks.state, of_state);
    lanes.write(gradients, kBlocks.gradients, results);
  });
}

template <RnnMode Kind>
inline constexpr RnnKernels kRnnKernels = {forward_row<Kind>, backward_row<Kind>};

inline RnnKernels rnn_kernels(RnnMode mode) {
  switch (mode) {
    case RnnMode::Tanh:
      return kRnnKernels<RnnMode::Tanh>;
    case RnnMode::Relu:
      return kRnnKernels<RnnMode::Relu>;
    case RnnMode::Lstm:
      return kRnnKernels<RnnMode::Lstm>;
    case RnnMode::Gru:
      return kRnnKernels<RnnMode::Gru>;
  }
  std::abort();
}

}  // namespace bellows::cpu::BELLOWS_ISA
