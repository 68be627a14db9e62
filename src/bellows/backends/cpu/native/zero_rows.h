#pragma once

#include "bellows/backends/cpu/native/gemm.h"
#include "bellows/support/containers.h"

// The gradient at a padded token or an ignored label is a row of zeros, and such rows are often a
// third of a batch. These functions leave them out of a product, where there are enough to repay
// gathering the others. A NaN or an infinity that meets a zero still reaches the result.

namespace bellows::cpu {

/// Calls `multiply(some rows, their dense result)` once, and fills all of `result`.
void skip_zero_rows(const Matrix& left, int64_t columns, float* result,
                    FunctionRef<void(const Matrix&, float*)> multiply);

/// Calls `multiply` once, with operands that have the same product and perhaps a shorter inner
/// extent. This is for a weight's gradient, which sums over the rows of the batch.
void skip_zero_terms(const Matrix& left, const StoredMatrix& right,
                     FunctionRef<void(const Matrix&, const StoredMatrix&)> multiply);

}  // namespace bellows::cpu
