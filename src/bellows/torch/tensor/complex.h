#pragma once

#include <ATen/core/TensorBase.h>

#include "bellows/ir/graph/node.h"
#include "bellows/ir/size/geometry.h"

// The graph has no complex dtype. The storage of a complex tensor holds reals, with each real part
// before its imaginary part, as it does on the CPU. The caller holds the graph's lock.

namespace bellows {

/// F32 for complex64, F64 for complex128, and nothing for any other dtype.
std::optional<DType> part_type(c10::ScalarType type);

/// The geometry that `view_as_real` gives.
Geometry as_pairs(Geometry geometry);

/// `x`, negated if a real tensor has the negative bit, as `z.conj().imag` has.
Value with_negative_bit(const Value& x, const c10::TensorImpl& tensor);

/// The real or the imaginary parts of a tensor, with its conjugate and negative bits applied.
Value read_part(const c10::TensorImpl& tensor, bool is_imaginary);

/// The storage's value after writing to a complex tensor. Changes nothing.
Value written_parts(const c10::TensorImpl& tensor, const Value& real, const Value& imaginary);

/// The same for pairs that are stored as they are, whatever bits the tensor has.
Value written_pairs(const c10::TensorImpl& tensor, const Value& pairs);

/// As `new_tensor`, for parts of one shape. Declines unless they are F32 or F64.
at::TensorBase new_complex_tensor(const Value& real, const Value& imaginary, ArrayRef<int> order);

}  // namespace bellows
