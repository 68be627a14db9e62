#pragma once

#include <cstdint>

#include "bellows/ir/dtype.h"
#include "bellows/ir/prim.h"

namespace bellows {

/// The levels of `torch.set_float32_matmul_precision`.
enum class MatmulPrecision : uint8_t { Highest, High, Medium };

/// How far the user let a primitive trade exactness for speed, when it was recorded. This belongs
/// to cache keys. A back end may always be more exact.
struct Numerics {
  MatmulPrecision precision = MatmulPrecision::Highest;
  /// Every run must give the same bits.
  bool is_deterministic = false;
  /// BF16 or F16 if the operator has that dtype, and widened its factors itself. Factors that the
  /// user has widened are meant to be multiplied in F32.
  DType factor_dtype = DType::F32;

  bool operator==(const Numerics&) const = default;
};

/// Whether a primitive multiplies matrices, or adds in an order that a device may choose.
inline bool depends_on_numerics(Prim prim) {
  return prim == Prim::MatMul || is_convolution(prim) || is_attention(prim) ||
         prim == Prim::Recurrence || prim == Prim::RecurrenceGradient || prim == Prim::Scatter ||
         prim == Prim::PoolRegionsGradient;
}

}  // namespace bellows
