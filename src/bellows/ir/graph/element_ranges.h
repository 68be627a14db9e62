#pragma once

#include "bellows/ir/graph/node.h"

// What can be said of an integer value's elements without computing them. An index whose range is
// known to be good needs no check.

namespace bellows {

/// Every element lies in it. With no elements, `low` may be above `high`.
Range element_range(const Value& value);

/// Notes the ranges of an input that has just come from the host. Ignores other than integers.
void measure_element_ranges(Node& input);

/// Notes the ranges of a node that is about to be settled, and so to forget where it came from.
void keep_element_ranges(Node& node);

}  // namespace bellows
