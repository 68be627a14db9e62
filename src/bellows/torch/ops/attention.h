#pragma once

#include <array>

#include "bellows/torch/lowering/lowering.h"

namespace bellows {

/// One use of Prim::Attention, whose comment has the shapes. The values may be narrow floats, and
/// those from `bias` on may be null.
struct Attention {
  Value query;
  Value key;
  Value value;
  /// By default, one over the square root of the depth.
  std::optional<double> scale;
  bool causal = false;
  double dropout = 0;
  Value bias;
  /// Needed with dropout. The gradients must get the result's.
  Value seed;
  /// I64, and checked to be in order and in range.
  Value query_offsets;
  Value key_offsets;

  Value result() const;
  /// Of the query, the key and the value.
  std::array<Value, 3> gradients(const Value& result_gradient) const;
};

}  // namespace bellows
