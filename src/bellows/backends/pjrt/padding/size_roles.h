#pragma once

#include <vector>

#include "bellows/ir/program/program.h"
#include "bellows/ir/shape_rules.h"

namespace bellows::pjrt {

/// What a compiled module needs to know of a number.
enum class Role : uint8_t {
  Scalar,  ///< Nothing: no shape depends on it.
  Length,  ///< A range.
  Exact,   ///< Its value: it sizes a convolution's window or groups, which cannot be padded.
};

/// A number that only an execution finds, and that shapes depend on.
struct Measure {
  /// A Symbol's definition, or a jagged attention, which counts the keys of a block of queries.
  int instruction;
  int term;  ///< The Symbol, or -1.
  Role role;
  bool may_be_negative;
};

struct SizeRoles {
  std::vector<Role> slots;
  std::vector<Measure> measures;  ///< In the order of their instructions.
};

SizeRoles find_size_roles(const Program& program, int slot_count);

SmallVector<DimSource, 6> sources_of(const Program& program, const Instruction& instruction);

/// Whether an attention is jagged, so that each block of queries sees only a window of the keys.
bool has_key_window(const Instruction& instruction);

inline bool is_operation(const SizeTerm& term) { return SizeTerm::is_operation(term.kind); }

}  // namespace bellows::pjrt
