#pragma once

#include <pybind11/pybind11.h>

// Backward runs on the caller's thread. On a thread of the device's it would have no Python frames
// to blame, and would cost a tiny step a fifth of its time. And once autograd has started such a
// thread, it refuses to run in any forked child, even for CPU tensors.

namespace bellows {

void bind_backward(pybind11::module_& module);

}  // namespace bellows
