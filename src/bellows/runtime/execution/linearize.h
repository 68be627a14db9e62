#pragma once

#include <vector>

#include "bellows/ir/graph/node.h"
#include "bellows/ir/program/key.h"

namespace bellows {

/// The pending work behind some values, parted into its structure and its numbers.
struct Linearized {
  Key key;
  SideTable numbers;
  /// The node of each instruction. These are no claims, so they change nothing that is stored.
  std::vector<std::shared_ptr<Node>> nodes;
  std::vector<int> outputs;

  struct Input {
    int instruction;
    bool is_donated = false;
  };
  std::vector<Input> inputs;
};

/// `OnlyRoots` is for showing a graph: the only other outputs are symbols, and none of the inputs
/// is donated.
enum class Keep : uint8_t { AllNeeded, OnlyRoots };

/// Collects what the pending `roots` need. The outputs are the roots, and every value that
/// is claimed from outside of this work. An input that is not is donated.
///
/// The earlier values of a cell whose value is part of the work do not count as claimed.
Linearized linearize(ArrayRef<Value> roots, Keep keep = Keep::AllNeeded);

/// Whether a pending value is a view of scalars or of an iota, which is free to leave pending.
bool is_trivial(const Node& node);

}  // namespace bellows
