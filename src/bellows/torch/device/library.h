#pragma once

#include "bellows/backends/cpu/target/library.h"

namespace bellows {

/// The CPU back end's way to the routines inside libtorch.
cpu::Library& torch_library();

}  // namespace bellows
