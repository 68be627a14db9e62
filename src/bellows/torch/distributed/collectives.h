#pragma once

namespace bellows {

/// Runs the operators of `torch.distributed` on the process group's CPU back end, over the very
/// memory of the device's tensors.
void register_collectives();

}  // namespace bellows
