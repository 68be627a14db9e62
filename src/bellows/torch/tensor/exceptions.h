#pragma once

#include <string>

// Python's exceptions that c10 has no class for.

namespace bellows {

[[noreturn]] void raise_zero_division(const std::string& message);

}  // namespace bellows
