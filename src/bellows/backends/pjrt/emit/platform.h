#pragma once

#include <cstdint>

namespace bellows::pjrt {

/// What a module is written for. `Other` gets only forms that every plugin takes.
enum class Platform : uint8_t { Cpu, Cuda, Other };

}  // namespace bellows::pjrt
