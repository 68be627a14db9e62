#pragma once

#include <vector>

#include "bellows/ir/graph/node.h"
#include "bellows/runtime/backend.h"

namespace bellows {

/// The pending work behind some values, parted into its structure and its numbers.
struct Linearized {
  /// The whole Program, packed. Equal keys mean equal programs.
  std::vector<int32_t> key;
  Arguments arguments;
  /// The node of each instruction.
  std::vector<std::shared_ptr<Node>> nodes;
  std::vector<int> outputs;
};

/// `OnlyRoots` is for showing a graph: nothing else is an output but symbols, and nothing is
/// donated.
enum class Keep : uint8_t { AllNeeded, OnlyRoots };

/// Collects what the pending `roots` need. The outputs are the roots, and every value that
/// something outside of this work still needs.
///
/// The earlier values of a cell whose value is part of the work do not count as needed.
Linearized linearize(ArrayRef<Value> roots, Keep keep = Keep::AllNeeded);

Program decode(ArrayRef<int32_t> key);

/// Whether a pending value is a view of scalars or of an iota, which costs nothing to leave
/// pending.
bool is_trivial(const Node& node);

}  // namespace bellows
