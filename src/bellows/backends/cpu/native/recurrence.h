#pragma once

#include "bellows/ir/rnn.h"

namespace bellows::cpu {

/// What Prim::Recurrence and its gradient share. All arrays are dense, and both use all threads
/// that the size is worth.
struct Recurrence {
  RnnMode mode;
  int64_t length;
  int64_t batch;
  int64_t width;
  const float* weight;
  const int64_t* active;
};

void recur(const Recurrence& problem, const float* gates, const float* bias, const float* initial,
           float* trace);

void recur_backward(const Recurrence& problem, const float* trace, const float* of_outputs,
                    const float* of_final, float* gradients);

}  // namespace bellows::cpu
