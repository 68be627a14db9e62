#pragma once

#include <cstdint>

namespace bellows::cpu {

/// The operands of `Prim::SumAlignments`. All arrays are dense.
template <typename T>
struct Alignments {
  int64_t batch;
  int64_t frames;
  int64_t classes;
  int64_t states;
  bool is_reversed;
  const T* scores;
  const int64_t* labels;
  const int64_t* frame_counts;
  const int64_t* state_counts;
};

/// For float and double. Uses all threads that the size is worth.
template <typename T>
void sum_alignments(const Alignments<T>& problem, T* sums);

}  // namespace bellows::cpu
