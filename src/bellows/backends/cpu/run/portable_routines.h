#pragma once

#include "bellows/backends/cpu/run/execution.h"

namespace bellows::cpu {

/// Runs a launch of LaunchKind::Portable.
void run_portable_routine(const Launch& launch, Execution& execution);

}  // namespace bellows::cpu
