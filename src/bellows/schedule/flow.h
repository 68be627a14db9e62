#pragma once

#include <cstdint>
#include <vector>

#include "bellows/ir/program/program.h"
#include "bellows/passes/driver.h"

namespace bellows {

/// What a program leaves out of one instruction, and its schedule depends on.
struct Recording {
  uint64_t sequence;
  /// Goes by the bounds of sizes that depend on data.
  double bytes;
  /// Eager would have stored it, as the result of an operator.
  bool is_tensor;
};

/// A program's values that can take memory, in the order of their recording, which is the order in
/// which eager PyTorch would have computed them. Scalars that are given, and views that only
/// rearrange, are left out: their users name what lies behind them.
struct Flow {
  enum class Kind : uint8_t {
    Input,
    Fusible,  ///< A back end may compute it inside its users.
    Stored,
  };

  struct Item {
    int instruction;
    Prim prim;
    Kind kind;
    double bytes;
    bool is_tensor;
    /// Its operands reach memory, though they may be fusible.
    bool needs_stored_operands;
    Dims operands;  ///< Earlier items, each once.
    Dims users;     ///< Later items, ascending.
    /// An output, a check, or an input that is not donated.
    bool is_kept = false;
    /// A check, or the definition of a symbol. What follows may be called off.
    bool can_fail = false;
    /// What it needs only while it runs.
    double working_bytes = 0;
    /// The item of which this one replaces a few elements, or -1.
    int updated = -1;

    bool dies_before(int end) const { return !is_kept && !users.empty() && users.back() < end; }
  };

  Flow(const Program& program, ArrayRef<Recording> recordings, PassTarget target);

  int size() const { return count_of(items); }

  /// The inputs come first.
  std::vector<Item> items;
  int first_work = 0;
};

}  // namespace bellows
