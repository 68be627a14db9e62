#include "bellows/backends/cpu/native/portable/alignments.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "bellows/backends/cpu/native/matrix.h"
#include "bellows/support/threads.h"

namespace bellows::cpu {
namespace {

template <typename T>
constexpr T kImpossible = -std::numeric_limits<T>::infinity();

// The greatest term is 1, and most others vanish beside it, so few need an exponential.
template <typename T>
T log_sum_exp(T a, T b, T c) {
  constexpr T kNegligible = -40;
  const T greatest = std::max({a, b, c});
  const T shift = greatest == kImpossible<T> ? 0 : greatest;
  const auto term = [&](T x) -> T {
    const T below = x - shift;
    if (below == 0) return 1;
    return below < kNegligible ? 0 : std::exp(below);
  };
  const T sum = term(a) + term(b) + term(c);
  if (sum == 0) return kImpossible<T>;
  return sum == 1 ? shift : std::log(sum) + shift;
}

template <typename T>
void sum_sequence(const Alignments<T>& problem, int64_t sequence, T* sums) {
  const int64_t frames = problem.frame_counts[sequence];
  const int64_t states = problem.state_counts[sequence];
  const int64_t* labels = problem.labels + sequence * problem.states;
  const int64_t step = problem.is_reversed ? -1 : 1;
  std::fill_n(sums, problem.frames * problem.states, kImpossible<T>);
  for (int64_t turn = 0; turn < frames; ++turn) {
    const int64_t frame = problem.is_reversed ? frames - 1 - turn : turn;
    const T* scores = problem.scores + (sequence * problem.frames + frame) * problem.classes;
    T* now = sums + frame * problem.states;
    for (int64_t passed = 0; passed < (turn == 0 ? std::min<int64_t>(states, 2) : states);
         ++passed) {
      const int64_t state = problem.is_reversed ? states - 1 - passed : passed;
      now[state] = scores[labels[state]];
      if (turn == 0) continue;
      const T* before = now - step * problem.states + state;
      const bool can_skip = passed > 1 && labels[state - 2 * step] != labels[state];
      now[state] += log_sum_exp(before[0], passed > 0 ? before[-step] : kImpossible<T>,
                                can_skip ? before[-2 * step] : kImpossible<T>);
    }
  }
}

}  // namespace

template <typename T>
void sum_alignments(const Alignments<T>& problem, T* sums) {
  constexpr double kMultiplicationsPerState = 200;
  const int64_t size = problem.frames * problem.states;
  const int worth = threads_for_multiplications(kMultiplicationsPerState *
                                                static_cast<double>(problem.batch * size));
  const int threads = static_cast<int>(std::min<int64_t>(worth, problem.batch));
  // Sequences are dealt out in turn, since a batch is often sorted by length.
  run_tasks(threads, [&](int thread) {
    for (int64_t sequence = thread; sequence < problem.batch; sequence += threads) {
      sum_sequence(problem, sequence, sums + sequence * size);
    }
  });
}

template void sum_alignments(const Alignments<float>&, float*);
template void sum_alignments(const Alignments<double>&, double*);

}  // namespace bellows::cpu
