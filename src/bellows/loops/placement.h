#pragma once

#include <vector>

#include "bellows/loops/extents.h"

namespace bellows {

struct Placement {
  /// Whether an instruction gets a buffer. The others are computed in the kernels that use them.
  std::vector<bool> is_stored;
  /// Its dimensions from the outermost in memory to the innermost.
  std::vector<Dims> order;
};

/// Decides what reaches memory, and in which layout. This is where elementwise work, views and
/// gathers fuse into their consumers: a value is stored only if it must be, or if it has several
/// uses and costs more to compute again than to read.
Placement choose_placement(const Program& program, Extents& extents);

/// Whether an instruction hands on its first operand's elements.
inline bool is_alias(const Instruction& instruction) {
  return is_view(instruction.prim) || instruction.prim == Prim::Check;
}

}  // namespace bellows
