#pragma once

namespace bellows {

/// Registers the device with PyTorch: its streams and events, its hooks and its allocator.
void register_device();

}  // namespace bellows
