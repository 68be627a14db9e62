#pragma once

#include <cstdint>

#include "bellows/ir/prim.h"

namespace bellows {

/// The levels of `torch.set_float32_matmul_precision`.
enum class MatmulPrecision : uint8_t { Highest, High, Medium };

/// The user's settings that trade exactness for speed, as they were when a primitive was recorded.
/// They belong to cache keys. A back end may always be more exact than they ask.
struct Numerics {
  MatmulPrecision precision = MatmulPrecision::Highest;
  /// Every run must give the same bits.
  bool is_deterministic = false;

  bool operator==(const Numerics&) const = default;
};

/// Whether a primitive multiplies matrices, or adds in an order that a device may choose.
inline bool depends_on_numerics(Prim prim) {
  return prim == Prim::MatMul || is_convolution(prim) || is_attention(prim) ||
         prim == Prim::Recurrence || prim == Prim::RecurrenceGradient || prim == Prim::Scatter ||
         prim == Prim::PoolRegionsGradient;
}

}  // namespace bellows
