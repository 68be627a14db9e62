#pragma once

#include "bellows/support/containers.h"

namespace bellows {

/// Registers the device with PyTorch: its streams and events, its hooks and its allocator.
void register_device();

/// Runs `work` while this thread counts no device of our type.
void with_device_hidden(FunctionRef<void()> work);

}  // namespace bellows
