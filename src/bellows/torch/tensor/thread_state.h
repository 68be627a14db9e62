#pragma once

#include <c10/core/DispatchKey.h>

// What the device changes in PyTorch's state of each thread.

namespace bellows {

// Two keys that PyTorch sets aside for tests. They lie above autograd and every kernel.
inline constexpr c10::DispatchKey kCountKey = c10::DispatchKey::TESTING_ONLY_GenericWrapper;
inline constexpr c10::DispatchKey kAliasCheckKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

/// Called for every operator.
void prepare_thread();

/// Whether any thread has run an operator on the device.
bool is_device_used();

/// Turns `kCountKey` on for this thread if a count exists, and off if none does. PyTorch's guards
/// put back the keys that they found, so this is called again wherever a count is about to be used.
void prepare_thread_for_counts();

/// A part of each data-dependent number, so that `kCountKey` goes with the last of them.
class CountLifetime {
 public:
  CountLifetime();
  CountLifetime(const CountLifetime&) = delete;
  CountLifetime& operator=(const CountLifetime&) = delete;
  ~CountLifetime();
};

/// Whether `torch.jit.trace` is recording this thread's operators. It pauses inside of each that it
/// records.
bool is_jit_tracing();

}  // namespace bellows
