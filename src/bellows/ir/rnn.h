#pragma once

#include <cstdint>
#include <cstdlib>

// One time step of each kind of RNN, for vectors, tensors or any other `T` that has +, - and *.
// `Math` gives it sigmoid, tanh, relu, complement(x) = 1 - x and where_positive(y, x).

namespace bellows {

enum class RnnMode : uint8_t { Tanh, Relu, Lstm, Gru };

/// How many blocks, each as wide as the hidden state, make up what an RNN reads and writes.
struct RnnBlocks {
  int gates;
  /// The hidden state comes first.
  int state;
  /// The new state, and then what the gradient needs.
  int trace;
  /// Those of the gates from the hidden state come first.
  int gradients;
};

inline constexpr int kMostRnnBlocks = 6;

constexpr RnnBlocks blocks_of(RnnMode mode) {
  switch (mode) {
    case RnnMode::Tanh:
    case RnnMode::Relu:
      return {.gates = 1, .state = 1, .trace = 1, .gradients = 1};
    case RnnMode::Lstm:
      return {.gates = 4, .state = 2, .trace = 6, .gradients = 4};
    case RnnMode::Gru:
      return {.gates = 3, .state = 1, .trace = 5, .gradients = 4};
  }
  std::abort();
}

/// `input` and `hidden` are the two parts of the gates.
template <typename Math, typename T>
[[gnu::always_inline]] inline void rnn_forward(RnnMode mode, const T* input, const T* hidden,
                                               const T* state, T* trace) {
  if (mode == RnnMode::Lstm) {
    const T& admit = trace[2] = Math::sigmoid(input[0] + hidden[0]);
    const T& keep = trace[3] = Math::sigmoid(input[1] + hidden[1]);
    const T& candidate = trace[4] = Math::tanh(input[2] + hidden[2]);
    const T& emit = trace[5] = Math::sigmoid(input[3] + hidden[3]);
    trace[1] = keep * state[1] + admit * candidate;
    trace[0] = emit * Math::tanh(trace[1]);
  } else if (mode == RnnMode::Gru) {
    const T& reset = trace[1] = Math::sigmoid(input[0] + hidden[0]);
    const T& keep = trace[2] = Math::sigmoid(input[1] + hidden[1]);
    const T& candidate = trace[3] = Math::tanh(input[2] + reset * hidden[2]);
    trace[4] = hidden[2];
    trace[0] = candidate + keep * (state[0] - candidate);
  } else {
    const T sum = input[0] + hidden[0];
    trace[0] = mode == RnnMode::Tanh ? Math::tanh(sum) : Math::relu(sum);
  }
}

/// `carried` comes as the gradient of the new state. It leaves as that of the old one, without the
/// part that passes through the gates.
template <typename Math, typename T>
[[gnu::always_inline]] inline void rnn_backward(RnnMode mode, const T* state, const T* trace,
                                                const T& zero, T* carried, T* gradients) {
  const T incoming = carried[0];
  carried[0] = zero;
  if (mode == RnnMode::Lstm) {
    const T& admit = trace[2];
    const T& keep = trace[3];
    const T& candidate = trace[4];
    const T& emit = trace[5];
    const T squashed = Math::tanh(trace[1]);
    const T of_memory = incoming * emit * Math::complement(squashed * squashed) + carried[1];
    gradients[0] = of_memory * candidate * Math::complement(admit) * admit;
    gradients[1] = of_memory * state[1] * Math::complement(keep) * keep;
    gradients[2] = of_memory * admit * Math::complement(candidate * candidate);
    gradients[3] = incoming * squashed * Math::complement(emit) * emit;
    carried[1] = of_memory * keep;
  } else if (mode == RnnMode::Gru) {
    const T& reset = trace[1];
    const T& keep = trace[2];
    const T& candidate = trace[3];
    // The input's third gate is the one that differs from the hidden state's.
    gradients[3] = incoming * Math::complement(keep) * Math::complement(candidate * candidate);
    gradients[0] = gradients[3] * trace[4] * Math::complement(reset) * reset;
    gradients[1] = incoming * (state[0] - candidate) * Math::complement(keep) * keep;
    gradients[2] = gradients[3] * reset;
    carried[0] = incoming * keep;
  } else {
    gradients[0] = mode == RnnMode::Tanh ? incoming * Math::complement(trace[0] * trace[0])
                                         : Math::where_positive(trace[0], incoming);
  }
}

}  // namespace bellows
