#pragma once

#include "bellows/backends/cpu/codegen/math_value.h"
#include "bellows/ir/prim.h"

namespace bellows::cpu::math {

/// A math function of doubles, to within one unit in the last place. `y` is null for a unary one.
MathValue apply_in_double(Prim prim, MathValue x, llvm::Value* y);

}  // namespace bellows::cpu::math
