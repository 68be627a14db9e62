#pragma once

#include "bellows/backends/cpu/plan/kernel_launches.h"
#include "bellows/backends/cpu/plan/plan.h"

namespace bellows::cpu {

struct PlannedProgram {
  /// It has no machine code yet.
  Plan plan;
  KernelSet kernels;
};

/// Runs the stages of planning in order. The plan fits the slots of all `samples`, and is tuned for
/// the first. May throw a PlanningError.
PlannedProgram make_plan(const Program& program, ArrayRef<std::vector<int64_t>> samples,
                         bool labels_launches = false);

}  // namespace bellows::cpu
