#pragma once

#include <string>

#include "bellows/backends/pjrt/emit/platform.h"

namespace bellows::pjrt {

/// A serialized `xla.CompileOptionsProto`: one device, and eager's floating-point rules.
std::string compile_options(Platform platform, bool is_deterministic);

}  // namespace bellows::pjrt
