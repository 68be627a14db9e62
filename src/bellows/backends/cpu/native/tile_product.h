#pragma once

#include "bellows/backends/cpu/native/gemm.h"
#include "bellows/backends/cpu/native/weight_cache.h"
#include "bellows/backends/cpu/target/tile_kernel.h"

namespace bellows::cpu {

/// Whether a product with this right operand is in BF16, and large enough to repay its tiles.
bool suits_tiles(int64_t rows, const StoredMatrix& right);

/// result = left * right, on all threads. Returns false, and writes nothing, unless each element of
/// `left` is a bfloat16 that was widened. `cache` may be null.
bool multiply_in_tiles(const TileKernel& kernel, const Matrix& left, const StoredMatrix& right,
                       WeightCache* cache, float* result);

/// Tries a kernel on one small product.
bool gives_right_products(const TileKernel& kernel);

}  // namespace bellows::cpu
