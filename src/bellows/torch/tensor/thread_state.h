#pragma once

#include <c10/core/DispatchKey.h>

// What the device changes in PyTorch's state of each thread.

namespace bellows {

// Two keys that PyTorch sets aside for tests. They lie above autograd and every kernel.
inline constexpr c10::DispatchKey kSizeListKey = c10::DispatchKey::TESTING_ONLY_GenericWrapper;
inline constexpr c10::DispatchKey kAliasCheckKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

/// Called for every operator.
void prepare_thread();

/// Called when the thread makes a tensor with a symbolic size, or gives Python such a size.
void prepare_thread_for_counts();

}  // namespace bellows
