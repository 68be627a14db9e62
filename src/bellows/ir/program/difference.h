#pragma once

#include <string>
#include <string_view>

#include "bellows/ir/program/program.h"

namespace bellows {

struct Difference {
  /// One of: operations, dtype, rank, constant, dimensions, wiring, kept, sizes.
  std::string_view kind;
  /// Completes "compared with the earlier program, ".
  std::string text;
};

/// Grows with the instructions of one program that have no like in the other.
int distance(const Program& a, const Program& b);

/// The most telling way in which `program` differs from `earlier`.
Difference first_difference(const Program& program, const Program& earlier);

}  // namespace bellows
