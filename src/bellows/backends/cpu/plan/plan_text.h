#pragma once

#include <chrono>

#include "bellows/backends/cpu/plan/plan.h"

// What BELLOWS_DUMP=1 prints to standard error.

namespace bellows::cpu {

/// Labels each launch. Sizes are the planner's hints.
void describe_plan(const Program& program, Plan& plan, ArrayRef<Kernel> kernels,
                   const Extents& extents);

/// Prints each launch with its time in the last run.
void print_times(const Plan& plan);

/// Runs `work`, and adds its time to a launch that has a label.
template <typename Work>
void timed(const Launch& launch, Work work) {
  if (launch.label.empty()) return work();
  const auto start = std::chrono::steady_clock::now();
  work();
  launch.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace bellows::cpu
