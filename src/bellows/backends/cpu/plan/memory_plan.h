#pragma once

#include "bellows/backends/cpu/plan/plan.h"

namespace bellows::cpu {

/// Decides where each buffer is born and dies, which ones need only a block of scratch memory, and
/// which overwrite a dying one. A donated input is given up only once nothing can fail.
void plan_memory(Plan& plan, const Extents& extents);

}  // namespace bellows::cpu
