#include "bellows/backends/cpu/native/recurrence.h"

#include <numeric>

#include "support.h"

namespace bellows::cpu::native_test {
namespace {

using Doubles = std::vector<double>;

struct ExactMath {
  static double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
  static double tanh(double x) { return std::tanh(x); }
  static double relu(double x) { return std::max(x, 0.0); }
};

constexpr int64_t kSteps = 3;
constexpr int64_t kBatch = 4;
constexpr int64_t kWidth = 19;
constexpr int64_t kActive[kSteps] = {3, 4, 1};

struct Random : Fenced<float> {
  Random(int64_t blocks, std::mt19937& random) : Fenced(blocks * kWidth, 0) {
    randomize(*this, random);
  }
};

/// The hidden states of all steps and then the last whole state, in float64.
Doubles exact_states(RnnMode mode, const Random& weight, const Random& gates, const Random& bias,
                     Doubles state) {
  const RnnBlocks blocks = blocks_of(mode);
  Doubles results;
  for (int64_t place = 0; place < kSteps * kBatch; ++place) {
    double* own = state.data() + place % kBatch * blocks.state * kWidth;
    const Doubles before(own, own + blocks.state * kWidth);
    for (int64_t j = 0; j < kWidth && place % kBatch < kActive[place / kBatch]; ++j) {
      std::array<double, kMostRnnBlocks> input{}, hidden{}, old{}, trace{};
      for (int i = 0; i < blocks.gates; ++i) {
        const float* row = &weight[(i * kWidth + j) * kWidth];
        input[i] = gates[(place * blocks.gates + i) * kWidth + j];
        hidden[i] =
            std::inner_product(row, row + kWidth, before.data(), 0.0) + bias[i * kWidth + j];
      }
      for (int i = 0; i < blocks.state; ++i) old[i] = before[i * kWidth + j];
      rnn_forward<ExactMath>(mode, input.data(), hidden.data(), old.data(), trace.data());
      for (int i = 0; i < blocks.state; ++i) own[i * kWidth + j] = trace[i];
    }
    results.insert(results.end(), own, own + kWidth);
  }
  results.insert(results.end(), state.begin(), state.end());
  return results;
}

void check(RnnMode mode) {
  std::mt19937 random(1);
  const RnnBlocks blocks = blocks_of(mode);
  const Random weight(blocks.gates * kWidth, random);
  const Random gates(kSteps * kBatch * blocks.gates, random);
  const Random bias(blocks.gates, random);
  const Random initial(kBatch * blocks.state, random);
  const Random incoming(kBatch * (kSteps + blocks.state), random);
  const Recurrence problem{mode, kSteps, kBatch, kWidth, weight.data(), kActive};
  const Fenced<float> trace((kSteps + 1) * kBatch * blocks.trace * kWidth, NAN);
  const Fenced<float> gradients((kSteps + 1) * kBatch * blocks.gradients * kWidth, NAN);
  recur(problem, gates.data(), bias.data(), initial.data(), trace.data());
  recur_backward(problem, trace.data(), incoming.data(), &incoming[kSteps * kBatch * kWidth],
                 gradients.data());
  const auto is_nan = [](float x) { return std::isnan(x); };
  EXPECT_TRUE(std::ranges::none_of(trace, is_nan) && std::ranges::none_of(gradients, is_nan));

  const Doubles start(initial.begin(), initial.end());
  const Doubles states = exact_states(mode, weight, gates, bias, start);
  for (int64_t i = 0; i < kSteps * kBatch * kWidth; ++i) {
    const float actual = trace[(kBatch + i / kWidth) * blocks.trace * kWidth + i % kWidth];
    ASSERT_PRED3(is_close, actual, states[i], 1e-5);
  }
  const auto loss = [&](const Doubles& all) {
    return std::inner_product(all.begin(), all.end(), incoming.begin(), 0.0);
  };
  const int64_t row = blocks.state * kWidth;
  for (int64_t i = 0; i < kBatch * row; i += 9) {
    constexpr double kNudge = 1e-7;
    Doubles nudged = start;
    nudged[i] += kNudge;
    const double slope =
        (loss(exact_states(mode, weight, gates, bias, nudged)) - loss(states)) / kNudge;
    ASSERT_PRED3(is_close, gradients[i / row * blocks.gradients * kWidth + i % row], slope, 1e-4);
  }
}

class Recurrences : public KernelTest {};

TEST_P(Recurrences, FollowsFloat64AndItsSlopes) {
  using enum RnnMode;
  for (const RnnMode mode : {Tanh, Relu, Lstm, Gru}) check(mode);
}

INSTANTIATE_TEST_SUITE_P(Native, Recurrences, testing::ValuesIn(usable_instruction_sets()));

}  // namespace
}  // namespace bellows::cpu::native_test
