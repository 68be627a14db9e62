#pragma once

namespace bellows {

/// Makes `torch.autocast` on the device cast the operators that it casts on the CPU, the same way.
/// A device that is named `xla` follows PyTorch/XLA instead.
void register_autocast();

}  // namespace bellows
