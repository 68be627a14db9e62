#pragma once

#include "bellows/backends/cpu/run/execution.h"

namespace bellows::cpu {

/// Runs the whole of a step that is no kernel and no sort, on all the threads that it is worth.
void run_routine(const Step& step, Execution& execution);

}  // namespace bellows::cpu
