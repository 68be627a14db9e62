#pragma once

#include "bellows/backends/cpu/plan/plan.h"

namespace bellows::cpu {

/// One stage for each pipeline, with kernels named for what they compute.
Stages describe_stages(const Program& program, const Plan& plan, ArrayRef<Kernel> kernels);

}  // namespace bellows::cpu
