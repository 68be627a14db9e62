#pragma once

#include <vector>

#include "bellows/backends/pjrt/padding/padding.h"

namespace bellows::pjrt {

/// For each output, the donated Input whose memory it takes, or -1. An output is paired with the
/// input that it is an update of, such as a weight with its next value, which XLA can then compute
/// in place.
std::vector<int> pair_donations(const Program& program, const Padding& padding);

}  // namespace bellows::pjrt
