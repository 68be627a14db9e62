#pragma once

#include "bellows/backends/cpu/codegen/math_value.h"
#include "bellows/ir/prim.h"

namespace bellows::cpu::math {

/// Calls the C library for each lane. `y` is null for a unary primitive.
MathValue call_library(Prim prim, MathValue x, llvm::Value* y);

/// `ordinary`, but the C library's result in the lanes that are rare. Calls it only if one is.
MathValue with_library_where(MathValue is_rare, Prim prim, MathValue x, llvm::Value* y,
                             MathValue ordinary);

}  // namespace bellows::cpu::math
