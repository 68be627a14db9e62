#pragma once

#include <memory>
#include <string_view>

#include "bellows/backends/cpu/jit/jit.h"

namespace bellows::cpu {

/// Links a result of `compile_object` into this process. Thread-safe, as is the release.
std::shared_ptr<const MachineCode> load_object(std::string_view object);

}  // namespace bellows::cpu
