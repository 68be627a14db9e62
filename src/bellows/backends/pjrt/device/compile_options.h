#pragma once

#include <string>

#include "bellows/backends/pjrt/emit/module.h"

namespace bellows::pjrt {

/// A serialized `xla.CompileOptionsProto`: the devices, and eager's floating-point rules.
std::string compile_options(const Module& module, Platform platform, int device_count);

}  // namespace bellows::pjrt
