#pragma once

#include "bellows/runtime/recording/dynamic_sizes.h"
#include "bellows/torch/lowering/lowering.h"

// PyTorch's rules for dtypes, shapes and strides, which the lowerings share. Where eager would
// raise, these decline.

namespace bellows {

using Operands = std::initializer_list<const Operand*>;

DType default_float_type();
DType promote_types(DType a, DType b);
/// `torch.result_type`. Null operands are passed over, here and below.
DType result_type(Operands operands);
/// The default float type in place of an integer or Bool.
inline DType float_type_for(DType dtype) { return is_float(dtype) ? dtype : default_float_type(); }
/// The dtype for the steps on such floats that eager takes in F64.
DType precise_type(DType dtype);
/// The same as `torch.can_cast`.
bool can_cast(DType from, DType to);

/// A dimension in [0, rank). A tensor of rank 0 takes 0 and -1.
int wrap_dim(int64_t dim, int rank);

/// Sizes that an operator needs to be equal. Declines if they are known not to be, and checks them
/// in the graph if the data decides.
void require_equal(const Size& a, const Size& b);
void require_equal(ArrayRef<Size> a, ArrayRef<Size> b);
/// The same for any condition, with the error that a failure in the graph raises.
void require_size(const Size& condition, ErrorKind kind, const char* message,
                  ArrayRef<Size> details = {});

/// Forces a size only where it may be a 1 that stretches.
Shape broadcast_shapes(ArrayRef<Size> a, ArrayRef<Size> b);
Shape broadcast_shapes(Operands operands);
/// Broadcasts as `Tensor.expand` does, also where a data-dependent size is 1.
Value expand_to(const Value& x, ArrayRef<Size> shape);

/// The strides that TensorIterator gives an elementwise result of this shape.
Layout pointwise_layout(ArrayRef<Size> shape, Operands operands);
/// The strides of `empty_like(operand, format)`, where no format means Preserve.
Layout layout_like(const Operand& operand, std::optional<MemoryFormat> format = std::nullopt);
Layout layout_of(MemoryFormat format, int rank);
/// The same as `Tensor.suggest_memory_format`.
MemoryFormat suggested_format(const Operand& operand);

}  // namespace bellows
