#pragma once

#include <vector>

#include "bellows/ir/program/key.h"

namespace bellows::pjrt {

/// A small program that computes one value of a large one. All numbers name parts of the large one.
struct Fragment {
  Key key;
  int result;
  std::vector<int> inputs;      ///< Instructions.
  std::vector<int> parameters;  ///< Arguments.
  std::vector<int> slots;       ///< Size terms.
  std::vector<int> dimensions;  ///< Those of `slots` that are in a shape.
  /// The inputs that no later fragment needs, unless they are inputs or outputs of the whole.
  std::vector<int> last_used;
};

/// Whether no check can fail in it, and no size depends on data.
bool can_be_fragmented(const Program& program);

/// The same program, with no concatenation of more than two parts.
Program without_long_concatenations(const Program& program);

/// In the order in which they run. Each cut depends only on the instructions around it, so the
/// turns of an unrolled loop give the same fragments however many there are.
std::vector<Fragment> cut_into_fragments(const Program& program);

}  // namespace bellows::pjrt
