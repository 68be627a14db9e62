#pragma once

#include <vector>

#include "bellows/loops/extents.h"

namespace bellows {

/// For each instruction, its dimensions from the outermost in memory to the innermost. A value
/// takes the order of the largest data that it is computed from, so transposes cost nothing and a
/// convolution's channels-last result stays so. Inputs, outputs and routines are row-major.
std::vector<Dims> choose_orders(const Program& program, Extents& extents);

}  // namespace bellows
