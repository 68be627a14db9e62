#pragma once

#include "bellows/backends/cpu/run/execution.h"

namespace bellows::cpu {

/// Runs a pipeline's launches, block by block where the sizes make that pay, and otherwise in turn.
/// The rows of each thread depend only on the sizes and the thread count, so results repeat.
void run_pipeline(const Pipeline& pipeline, Execution& execution);

}  // namespace bellows::cpu
