#pragma once

#include "bellows/ir/dtype.h"
#include "bellows/ir/prim.h"

// The private results that threads accumulate into.

namespace bellows::cpu {

void fill_with_identity(void* partial, int64_t count, DType dtype, Combiner combiner);

/// Combines `partial` into `total`, element by element.
void combine_into(void* total, const void* partial, int64_t count, DType dtype, Combiner combiner);

void narrow_to_float(float* result, const double* total, int64_t count);

}  // namespace bellows::cpu
