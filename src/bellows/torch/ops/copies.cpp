// Copies within the device, and new tensors shaped after others.

#include <cmath>

#include "bellows/ir/size/geometry.h"
#include "bellows/torch/lowering/view_rules.h"
#include "bellows/torch/ops/factories.h"
#include "bellows/torch/ops/pointwise.h"
#include "bellows/torch/tensor/eager_habits.h"

namespace bellows {
namespace {

using OptionalType = std::optional<DType>;
using OptionalFormat = std::optional<MemoryFormat>;

Result clone(const Operand& self, OptionalFormat format) {
  return {self.value(), layout_like(self, format)};
}
LOWER(clone, "clone");

// The stock composite returns a view where it cannot tell that symbolic strides allow one.
Value view_copy(const Operand& self, const Shape& shape) {
  return reshape(self.value(), inferred_shape(shape, self.numel()));
}
LOWER(view_copy, "view_copy");

Result to_copy(const Operand& self, OptionalType dtype, Ignored /*layout*/, Ignored /*device*/,
               Ignored /*pin_memory*/, Ignored /*non_blocking*/, OptionalFormat format) {
  require(self.tensor() != nullptr);
  return {self.as(dtype.value_or(self.dtype())), layout_like(self, format)};
}
LOWER(to_copy, "_to_copy");

Value copy(const Operand& self, const Operand& source) {
  require(source.tensor() != nullptr || source.rank() == 0);
  return expand_to(source.as(self.dtype()), self.shape());
}
LOWER(copy, "copy_");

Value uninitialized(ArrayRef<Size> shape, DType dtype) {
  if (!fills_new_memory()) return zeros(shape, dtype);
  const Bits filler = is_float(dtype) ? to_bits(std::nan(""), dtype) : highest_bits(dtype);
  return broadcast_to(constant_bits(filler, dtype), shape);
}

Result empty(const Shape& shape, OptionalType dtype, Ignored /*layout*/, Ignored /*device*/,
             Ignored /*pin_memory*/, OptionalFormat format) {
  require_valid_shape(shape);
  return {uninitialized(shape, dtype.value_or(default_float_type())),
          layout_of(format.value_or(MemoryFormat::Contiguous), count_of(shape))};
}
LOWER(empty, "empty.memory_format");

Result empty_strided(const Shape& shape, const Shape& strides, OptionalType dtype) {
  require_valid_shape(shape);
  require(shape.size() == strides.size());
  const auto order = dense_order({shape, strides});
  if (!order) decline();
  require(surely_equal(dense_strides(shape, *order), strides));
  return {uninitialized(shape, dtype.value_or(default_float_type())), *order};
}
LOWER(empty_strided, "empty_strided");

Result empty_like(const Operand& self, OptionalType dtype, Ignored /*layout*/, Ignored /*device*/,
                  Ignored /*pin_memory*/, OptionalFormat format) {
  return {uninitialized(self.shape(), dtype.value_or(self.dtype())), layout_like(self, format)};
}
LOWER(empty_like, "empty_like");

Value new_empty(const Operand& self, const Shape& shape, OptionalType dtype) {
  require_valid_shape(shape);
  return uninitialized(shape, dtype.value_or(self.dtype()));
}
LOWER(new_empty, "new_empty");

template <int Fill>
Result filled_like(const Operand& self, OptionalType dtype, Ignored /*layout*/, Ignored /*device*/,
                   Ignored /*pin_memory*/, OptionalFormat format) {
  return {full(self.shape(), Fill, dtype.value_or(self.dtype())), layout_like(self, format)};
}
LOWER(filled_like<0>, "zeros_like");
LOWER(filled_like<1>, "ones_like");

template <int Fill>
Value new_filled(const Operand& self, const Shape& shape, OptionalType dtype) {
  require_valid_shape(shape);
  return full(shape, Fill, dtype.value_or(self.dtype()));
}
LOWER(new_filled<0>, "new_zeros");
LOWER(new_filled<1>, "new_ones");

Value new_full(const Operand& self, const Shape& shape, const Operand& number, OptionalType dtype) {
  require_valid_shape(shape);
  return broadcast_to(converted_scalar(number, dtype.value_or(self.dtype())), shape);
}
LOWER(new_full, "new_full");

}  // namespace
}  // namespace bellows
