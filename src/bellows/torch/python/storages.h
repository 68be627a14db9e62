#pragma once

#include <pybind11/pybind11.h>

namespace bellows {

/// What `_patches/storages.py` and `_patches/processes.py` need.
void bind_storages(pybind11::module_& module);

}  // namespace bellows
