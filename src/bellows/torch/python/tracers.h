#pragma once

#include <pybind11/pybind11.h>

// PyTorch's tracers take every symbolic size for one of their own, so they are given none of ours.

namespace bellows {

void bind_tracers(pybind11::module_& module);

}  // namespace bellows
