#pragma once

#include "bellows/ir/numerics.h"

namespace bellows {

/// What PyTorch's global settings ask for now.
Numerics current_numerics();

}  // namespace bellows
