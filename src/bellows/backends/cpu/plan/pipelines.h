#pragma once

#include "bellows/backends/cpu/plan/plan.h"

namespace bellows::cpu {

/// Groups launches into pipelines, joining first those that share the most bytes.
///
/// Ensures: the pipelines are in an order in which they can run, and within one, each buffer that a
/// launch hands to another is written and read by rows.
std::vector<Pipeline> schedule(std::vector<Launch> launches, ArrayRef<BufferPlan> buffers,
                               const Extents& extents);

}  // namespace bellows::cpu
