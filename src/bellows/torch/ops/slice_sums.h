#pragma once

#include "bellows/ir/graph/node.h"

namespace bellows {

/// `total + term`. A loop that reads one slice at each turn has a gradient that sums many tensors,
/// each of them zero outside one slice. Such a sum touches only the slices, so its cost is not
/// quadratic, and its kernels are the same for any number of turns.
Value add_sparing_zeros(const Value& total, const Value& term);

}  // namespace bellows
