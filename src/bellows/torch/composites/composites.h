#pragma once

namespace bellows {

/// Registers kernels above autograd, for composites whose stock code forces a size or suits only
/// other devices.
void register_composites();

}  // namespace bellows
