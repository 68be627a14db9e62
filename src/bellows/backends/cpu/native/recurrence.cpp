#include "bellows/backends/cpu/native/recurrence.h"

#include <algorithm>

#include "bellows/backends/cpu/native/matrix.h"
#include "bellows/backends/cpu/native/partials.h"
#include "bellows/backends/cpu/native/scratch.h"
#include "bellows/support/threads.h"

namespace bellows::cpu {
namespace {

/// Sequences do not depend on one another, so each thread takes some through all steps and never
/// waits. They are dealt out in turn, since a packed batch has its longest first.
class Sequences {
 public:
  Sequences(const Recurrence& problem, const Matrix& weight)
      : problem_(problem),
        weight_(weight),
        shares_products_(problem.batch < kRowsPerThread * thread_count() &&
                         weight.rows * weight.columns >= kLargeWeight),
        packed_(shares_products_ ? 0 : packed_size(weight.rows, weight.columns)) {
    if (shares_products_) return;
    pack_right(weight, packed_.data());
    const auto rows = static_cast<double>(problem.steps * problem.batch);
    const int threads =
        threads_for(rows * static_cast<double>((weight.rows + 64) * weight.columns));
    hands_ = static_cast<int>(std::min<int64_t>(threads, problem.batch));
  }

  int hands() const { return hands_; }

  /// How many of a hand's sequences are among the first `count`.
  int64_t held(int hand, int64_t count) const {
    return divide_up(std::clamp<int64_t>(count, 0, problem_.batch) - hand, hands_);
  }

  /// `first` is the hand's first row of an array whose rows have `row_floats`.
  void multiply(const float* first, int64_t rows, int64_t row_floats, float* result) const {
    const Matrix left = row_major(first, rows, weight_.rows, hands_ * row_floats);
    if (shares_products_) return multiply_in_parallel(left, weight_, result);
    multiply_packed(left, packed_.data(), weight_.columns, result);
  }

 private:
  // With fewer rows, each thread would read all of a large weight to little purpose.
  static constexpr int64_t kRowsPerThread = 3;
  static constexpr int64_t kLargeWeight = 256 << 10;

  const Recurrence& problem_;
  Matrix weight_;
  bool shares_products_;
  Scratch<float> packed_;
  int hands_ = 1;
};

void copy_and_clear_rest(const float* from, int64_t count, float* to, int64_t total) {
  std::fill(std::copy_n(from, count, to), to + total, 0.0F);
}

}  // namespace

void recur(const Recurrence& problem, const float* gates, const float* bias, const float* initial,
           float* trace) {
  const int64_t width = problem.width;
  const CellBlocks blocks = blocks_of(problem.cell);
  const int64_t gate_floats = blocks.gates * width;
  const int64_t state_floats = blocks.state * width;
  const int64_t trace_floats = blocks.trace * width;
  const auto advance = kernels().cells[static_cast<int>(problem.cell)].advance;
  const auto trace_at = [&](int64_t step, int64_t row) {
    return trace + (step * problem.batch + row) * trace_floats;
  };
  const Sequences sequences(problem,
                            transposed(row_major(problem.weight, gate_floats, width, width)));
  run_tasks(sequences.hands(), [&](int hand) {
    const Scratch<float> hidden(sequences.held(hand, problem.batch) * gate_floats);
    for (int64_t row = hand; row < problem.batch; row += sequences.hands()) {
      copy_and_clear_rest(initial + row * state_floats, state_floats, trace_at(0, row),
                          trace_floats);
    }
    for (int64_t step = 0; step < problem.steps; ++step) {
      const int64_t active = sequences.held(hand, problem.active[step]);
      sequences.multiply(trace_at(step, hand), active, trace_floats, hidden.data());
      for (int64_t i = 0, row = hand; row < problem.batch; ++i, row += sequences.hands()) {
        float* next = trace_at(step + 1, row);
        if (i < active) {
          advance({width, trace_at(step, row)}, gates + (step * problem.batch + row) * gate_floats,
                  hidden.data() + i * gate_floats, bias, next);
        } else {
          copy_and_clear_rest(trace_at(step, row), state_floats, next, trace_floats);
        }
      }
    }
  });
}

void recur_backward(const Recurrence& problem, const float* trace, const float* of_outputs,
                    const float* of_final, float* gradients) {
  const int64_t width = problem.width;
  const CellBlocks blocks = blocks_of(problem.cell);
  const int64_t state_floats = blocks.state * width;
  const int64_t trace_floats = blocks.trace * width;
  const int64_t gradient_floats = blocks.gradients * width;
  const auto retreat = kernels().cells[static_cast<int>(problem.cell)].retreat;
  const auto place = [&](int64_t step, int64_t row) { return step * problem.batch + row; };
  const auto gradients_at = [&](int64_t step, int64_t row) {
    return gradients + place(step, row) * gradient_floats;
  };
  // The state's gradient is carried where it ends up.
  const auto add_to_carried = [&](int64_t row, const float* term) {
    combine_into(gradients_at(0, row), term, width, DType::F32, Combiner::Sum);
  };
  const Sequences sequences(problem, row_major(problem.weight, blocks.gates * width, width, width));
  run_tasks(sequences.hands(), [&](int hand) {
    const Scratch<float> through_gates(sequences.held(hand, problem.batch) * width);
    for (int64_t row = hand; row < problem.batch; row += sequences.hands()) {
      copy_and_clear_rest(of_final + row * state_floats, state_floats, gradients_at(0, row),
                          gradient_floats);
    }
    for (int64_t step = problem.steps - 1; step >= 0; --step) {
      const int64_t active = sequences.held(hand, problem.active[step]);
      for (int64_t i = 0, row = hand; row < problem.batch; ++i, row += sequences.hands()) {
        add_to_carried(row, of_outputs + place(step, row) * width);
        if (i < active) {
          retreat({width, trace + place(step, row) * trace_floats},
                  trace + place(step + 1, row) * trace_floats, gradients_at(0, row),
                  gradients_at(step + 1, row));
        } else {
          std::fill_n(gradients_at(step + 1, row), gradient_floats, 0.0F);
        }
      }
      sequences.multiply(gradients_at(step + 1, hand), active, gradient_floats,
                         through_gates.data());
      for (int64_t i = 0; i < active; ++i) {
        add_to_carried(hand + i * sequences.hands(), through_gates.data() + i * width);
      }
    }
  });
}

}  // namespace bellows::cpu
