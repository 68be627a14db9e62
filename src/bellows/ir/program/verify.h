#pragma once

#include <string_view>

#include "bellows/ir/program/program.h"

namespace bellows {

/// Checks a program's wiring, ranks and dtypes, and those of its sizes that `slots` decide. The
/// error names the instruction and `stage`, which is the work that made the program.
void verify(const Program& program, ArrayRef<int64_t> slots, std::string_view stage);

}  // namespace bellows
