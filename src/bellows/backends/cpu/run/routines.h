#pragma once

#include "bellows/backends/cpu/run/execution.h"

namespace bellows::cpu {

/// Runs the whole of a launch that is no kernel and no sort, on all the threads that it is worth.
void run_routine(const Launch& launch, Execution& execution);

/// The kernel for a product without a batch, if it suits one and the processor has it.
const TileKernel* tile_kernel_for(const Launch& product, Execution& execution);

}  // namespace bellows::cpu
