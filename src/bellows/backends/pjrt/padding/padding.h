#pragma once

#include <vector>

#include "bellows/backends/pjrt/padding/lengths.h"
#include "bellows/backends/pjrt/padding/size_roles.h"
#include "bellows/ir/size/size.h"

namespace bellows::pjrt {

inline bool contains(Range range, int64_t value) {
  return range.low <= value && value <= range.high;
}

/// The numbers for which one compiled module is valid.
struct Capacities {
  std::vector<Range> slots;
  std::vector<Range> measures;  ///< One for each of `SizeRoles::measures`.
};

/// A dimension. Its elements come first, and the rest of its capacity holds arbitrary bits.
struct PaddedDim {
  int64_t capacity;
  int term = -1;  ///< The true length, or -1 where that is the capacity.

  bool is_padded() const { return term >= 0; }
};

using PaddedShape = SmallVector<PaddedDim, 6>;

Lengths capacities_of(ArrayRef<PaddedDim> padded_dims);

/// Of two dimensions that are equally long, the one that wastes less.
PaddedDim tighter(PaddedDim a, PaddedDim b);

/// Static shapes for a whole program.
struct Padding {
  Capacities capacities;
  /// For each size term: whether the capacities leave it one value, and its possible values.
  std::vector<bool> is_fixed;
  std::vector<Range> ranges;
  std::vector<PaddedShape> padded_dims;  ///< For each instruction.
  /// For each measure: whether a value outside its capacity can occur.
  std::vector<bool> can_overflow;
  /// A rough cost of one execution, in elements computed.
  double work = 0;
  /// The instruction whose result takes the most memory, and how much.
  int largest = 0;
  double largest_bytes = 0;
};

/// Gives each dimension a capacity that holds it for all numbers within `wanted`. A measure that is
/// wanted near its bound, or beyond, gets the bound.
///
/// Dimensions that must be equal may get different capacities. Whoever joins them resizes one.
Padding pad(const Program& program, const SizeRoles& roles, Capacities wanted);

/// How many queries of a jagged attention share a window of keys.
inline constexpr int64_t kQueryBlock = 64;

}  // namespace bellows::pjrt
