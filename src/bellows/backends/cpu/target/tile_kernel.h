#pragma once

#include <cstdint>

namespace bellows::cpu {

/// A product of bfloat16 tiles with float32 sums, as AMX and AVX-512 BF16 compute it. The extents
/// are few, because the library generates code for each.
class TileKernel {
 public:
  static constexpr int64_t kRows = 32;
  static constexpr int64_t kColumns = 64;
  static constexpr int64_t kDepthUnit = 32;
  static constexpr int64_t kMostDepth = 512;
  /// An odd number of cache lines.
  static constexpr int64_t kLeftStride = kMostDepth + 32;

  virtual ~TileKernel() = default;

  /// `left` is [kRows, kLeftStride], `right` is [depth / 2, kColumns, 2] and `sums` is
  /// [kRows, kColumns]. Several threads may call it at once.
  virtual void multiply(int64_t depth, const uint16_t* left, const uint16_t* right, float* sums,
                        bool accumulate) const = 0;

  /// Frees the calling thread's tile registers.
  virtual void release() const = 0;
};

}  // namespace bellows::cpu
