#pragma once

#include "bellows/torch/ops/pointwise.h"

// Operators that apply one formula to each element, and promote integers to floats.

namespace bellows {

template <Value (*Apply)(const Value&)>
Result float_function(const Operand& self) {
  const auto op = Pointwise::to_floats({&self});
  return op.result(Apply(op(self)));
}

/// For those that eager refuses narrow floats.
template <Value (*Apply)(const Value&)>
Result wide_float_function(const Operand& self) {
  require(!is_narrow_float(float_type_for(self.dtype())));
  return float_function<Apply>(self);
}

}  // namespace bellows
