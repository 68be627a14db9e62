#pragma once

#include <string>

#include "bellows/ir/graph/node.h"

// Masks and indices. Work on the same data is shared, however many operators ask for it.

namespace bellows {

/// The number of true elements of a Bool value. The same mask gives the same symbol, looking
/// through views, `!= 0` and casts to bool.
Size count_true(const Value& mask);

/// I64 [rank, count_true(mask)]: the coordinates of the true elements of a mask of rank 1 or more.
Value true_coordinates(const Value& mask);

/// The same for a mask whose count follows from its shape.
Value known_coordinates(const Value& mask, const Size& count);

enum class Negatives : uint8_t { Refuse, Wrap };

/// An integer index as an I64 in [0, extent), with a check unless it is in range by construction,
/// as the results of `true_coordinates`, `arg_sort` and `iota` are, or by `element_range`. The
/// message may have one `{}` for a bad index and then one for the extent.
Value checked_index(const Value& index, const Size& extent, Negatives negatives, ErrorKind kind,
                    std::string message);

/// Whether these indices are sure to name no place twice: an iota, or the rows of one
/// `true_coordinates`. Its last row may be left out if the others determine it.
bool are_unique(ArrayRef<Value> indices);

}  // namespace bellows
