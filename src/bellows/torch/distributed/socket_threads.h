#pragma once

#include <ATen/core/ivalue.h>

namespace bellows {

/// Call with the process group of each collective. When a group is new, it stops Gloo's socket
/// threads from preempting others as they wake. Such a thread spins until it gets its connection's
/// lock, so where it displaces the holder, a collective loses a whole time slice.
void calm_socket_threads(const c10::IValue& group);

}  // namespace bellows
