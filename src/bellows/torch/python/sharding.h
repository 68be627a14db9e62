#pragma once

#include <pybind11/pybind11.h>

namespace bellows {

/// What SPMD in `torch_xla` needs.
void bind_sharding(pybind11::module_& module);

}  // namespace bellows
