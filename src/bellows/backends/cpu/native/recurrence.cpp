#include "bellows/backends/cpu/native/recurrence.h"

#include <algorithm>

#include "bellows/backends/cpu/native/matrix.h"
#include "bellows/backends/cpu/native/partials.h"
#include "bellows/backends/cpu/native/scratch.h"
#include "bellows/support/threads.h"

namespace bellows::cpu {
namespace {

/// Sequences do not depend on one another, so each thread takes some through all time steps and
/// never waits. They are dealt out in turn, since a packed batch has its longest first.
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
    const auto rows = static_cast<double>(problem.length * problem.batch);
    const int threads = threads_for_multiplications(
        rows * static_cast<double>((weight.rows + 64) * weight.columns));
    threads_ = static_cast<int>(std::min<int64_t>(threads, problem.batch));
  }

  int threads() const { return threads_; }

  /// How many of a thread's sequences are among the first `count`.
  int64_t held(int thread, int64_t count) const {
    return divide_up(std::clamp<int64_t>(count, 0, problem_.batch) - thread, threads_);
  }

  /// `first` is the thread's first row of an array whose rows have `row_floats`.
  void multiply(const float* first, int64_t rows, int64_t row_floats, float* result) const {
    const Matrix left = row_major(first, rows, weight_.rows, threads_ * row_floats);
    if (shares_products_) return multiply_in_parallel(left, weight_, result);
    multiply_packed(left, packed_matrix(packed_.data(), weight_.rows, weight_.columns),
                    {result, weight_.columns, false});
  }

 private:
  // With fewer rows, each thread would read all of a large weight to little purpose.
  static constexpr int64_t kRowsPerThread = 3;
  static constexpr int64_t kLargeWeight = 256 << 10;

  const Recurrence& problem_;
  Matrix weight_;
  bool shares_products_;
  Scratch<float> packed_;
  int threads_ = 1;
};

void copy_and_clear_rest(const float* from, int64_t count, float* to, int64_t total) {
  std::fill(std::copy_n(from, count, to), to + total, 0.0F);
}

}  // namespace

void recur(const Recurrence& problem, const float* gates, const float* bias, const float* initial,
           float* trace) {
  const int64_t width = problem.width;
  const RnnBlocks blocks = blocks_of(problem.mode);
  const int64_t gate_floats = blocks.gates * width;
  const int64_t state_floats = blocks.state * width;
  const int64_t trace_floats = blocks.trace * width;
  const auto forward = kernels().rnn(problem.mode).forward;
  const auto trace_at = [&](int64_t time, int64_t row) {
    return trace + (time * problem.batch + row) * trace_floats;
  };
  const Sequences sequences(problem,
                            transposed(row_major(problem.weight, gate_floats, width, width)));
  run_tasks(sequences.threads(), [&](int thread) {
    const Scratch<float> hidden(sequences.held(thread, problem.batch) * gate_floats);
    for (int64_t row = thread; row < problem.batch; row += sequences.threads()) {
      copy_and_clear_rest(initial + row * state_floats, state_floats, trace_at(0, row),
                          trace_floats);
    }
    for (int64_t time = 0; time < problem.length; ++time) {
      const int64_t active = sequences.held(thread, problem.active[time]);
      sequences.multiply(trace_at(time, thread), active, trace_floats, hidden.data());
      for (int64_t i = 0, row = thread; row < problem.batch; ++i, row += sequences.threads()) {
        float* next = trace_at(time + 1, row);
        if (i < active) {
          forward({width, trace_at(time, row)}, gates + (time * problem.batch + row) * gate_floats,
                  hidden.data() + i * gate_floats, bias, next);
        } else {
          copy_and_clear_rest(trace_at(time, row), state_floats, next, trace_floats);
        }
      }
    }
  });
}

void recur_backward(const Recurrence& problem, const float* trace, const float* of_outputs,
                    const float* of_final, float* gradients) {
  const int64_t width = problem.width;
  const RnnBlocks blocks = blocks_of(problem.mode);
  const int64_t state_floats = blocks.state * width;
  const int64_t trace_floats = blocks.trace * width;
  const int64_t gradient_floats = blocks.gradients * width;
  const auto backward = kernels().rnn(problem.mode).backward;
  const auto place = [&](int64_t time, int64_t row) { return time * problem.batch + row; };
  const auto gradients_at = [&](int64_t time, int64_t row) {
    return gradients + place(time, row) * gradient_floats;
  };
  // The state's gradient is carried where it ends up.
  const auto add_to_carried = [&](int64_t row, const float* term) {
    combine_into(gradients_at(0, row), term, width, DType::F32, Combiner::Sum);
  };
  const Sequences sequences(problem, row_major(problem.weight, blocks.gates * width, width, width));
  run_tasks(sequences.threads(), [&](int thread) {
    const Scratch<float> through_gates(sequences.held(thread, problem.batch) * width);
    for (int64_t row = thread; row < problem.batch; row += sequences.threads()) {
      copy_and_clear_rest(of_final + row * state_floats, state_floats, gradients_at(0, row),
                          gradient_floats);
    }
    for (int64_t time = problem.length - 1; time >= 0; --time) {
      const int64_t active = sequences.held(thread, problem.active[time]);
      for (int64_t i = 0, row = thread; row < problem.batch; ++i, row += sequences.threads()) {
        add_to_carried(row, of_outputs + place(time, row) * width);
        if (i < active) {
          backward({width, trace + place(time, row) * trace_floats},
                   trace + place(time + 1, row) * trace_floats, gradients_at(0, row),
                   gradients_at(time + 1, row));
        } else {
          std::fill_n(gradients_at(time + 1, row), gradient_floats, 0.0F);
        }
      }
      sequences.multiply(gradients_at(time + 1, thread), active, gradient_floats,
                         through_gates.data());
      for (int64_t i = 0; i < active; ++i) {
        add_to_carried(thread + i * sequences.threads(), through_gates.data() + i * width);
      }
    }
  });
}

}  // namespace bellows::cpu
