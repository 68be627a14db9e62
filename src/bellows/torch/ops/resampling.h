#pragma once

#include <array>

#include "bellows/ir/graph/expression.h"

namespace bellows {

/// The weights of cubic convolution for the four samples around a point, `t` past the second.
std::array<Value, 4> cubic_weights(const Value& t);
/// Their derivatives by `t`.
std::array<Value, 4> cubic_slopes(const Value& t);

}  // namespace bellows
