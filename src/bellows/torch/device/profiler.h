#pragma once

#include "bellows/runtime/reports/stages.h"

namespace bellows {

/// Shows spans in `torch.profiler`, and to whatever else observes PyTorch's operators.
Profiler& torch_profiler();

}  // namespace bellows
