#pragma once

namespace bellows {

/// Kernels for the few operators that would otherwise crash the process. Most of those serve every
/// device, and yet read memory at their operands' pointers, which here are no addresses. Register
/// them before the other operators.
void register_stand_ins();

}  // namespace bellows
