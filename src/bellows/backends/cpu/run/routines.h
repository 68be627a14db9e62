#pragma once

#include "bellows/backends/cpu/run/execution.h"

namespace bellows::cpu {

/// Runs the whole of a launch that is no kernel and no sort, on all the threads that it is worth.
void run_routine(const Launch& launch, Execution& execution);

}  // namespace bellows::cpu
