#include "bellows/torch/lowering/operand.h"

#include <cstring>

#include "bellows/ir/graph/element_ranges.h"
#include "bellows/ir/graph/given.h"
#include "bellows/torch/lowering/lowered_call.h"
#include "bellows/torch/lowering/lowering.h"
#include "bellows/torch/lowering/recomputation.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/complex.h"
#include "bellows/torch/tensor/storage.h"
#include "bellows/torch/tensor/tensor.h"

namespace bellows {
namespace {

// Indices may stay on the CPU. They are few, so a plain loop copies them.
Value upload(const c10::TensorImpl& tensor, DType dtype) {
  const int size = byte_size(dtype);
  Memory memory = allocate(tensor.numel() * size);
  for (int64_t element = 0; element < tensor.numel(); ++element) {
    int64_t position = 0;
    for (int64_t dim = tensor.dim() - 1, rest = element; dim >= 0; rest /= tensor.size(dim--)) {
      position += rest % tensor.size(dim) * tensor.stride(dim);
    }
    std::memcpy(static_cast<char*>(memory.get()) + element * size,
                static_cast<const char*>(tensor.data()) + position * size, size);
  }
  Value uploaded = input_from(std::move(memory), dtype, geometry_of(tensor).sizes);
  measure_element_ranges(*uploaded.get());
  return uploaded;
}

}  // namespace

Operand::Operand(c10::TensorImpl* tensor)
    : Operand(tensor, to_dtype(tensor->dtype().toScalarType()), Part::Whole) {}

Operand::Operand(c10::TensorImpl* tensor, std::optional<DType> dtype, Part part) : part_(part) {
  if (!dtype) decline("Bellows does not compile it for the dtype of an argument");
  require(tensor->layout() == c10::kStrided, "an argument is not a strided tensor");
  require(!tensor->_is_zerotensor(), "an argument is a zero tensor of forward-mode autograd");
  require(!tensor->is_neg() || (is_on_device(*tensor) && is_float(*dtype)));
  dtype_ = *dtype;
  is_number_ = tensor->is_wrapped_number();
  if (const Geometry* geometry = symbolic_geometry(*tensor)) {
    shape_ = geometry->sizes;
  } else {
    shape_.assign(tensor->sizes().begin(), tensor->sizes().end());
  }
  if (is_on_device(*tensor)) {
    tensor_ = tensor;
    return;
  }
  require(tensor->is_cpu() && (shape_.empty() || !is_float(dtype_)),
          "an argument is on another device");
  if (!shape_.empty()) {
    value_ = upload(*tensor, dtype_);
    return;
  }
  Bits bits = 0;
  const int skipped = part == Part::Imaginary ? byte_size(dtype_) : 0;
  std::memcpy(&bits, static_cast<const char*>(tensor->data()) + skipped, byte_size(dtype_));
  const bool is_negated = part == Part::Imaginary && tensor->is_conj();
  host_bits_ = is_negated ? to_bits(-bits_to_double(bits, dtype_), dtype_) : bits;
}

Operand Operand::of_part(c10::TensorImpl* tensor, bool is_imaginary) {
  return {tensor, part_type(tensor->dtype().toScalarType()),
          is_imaginary ? Part::Imaginary : Part::Real};
}

Operand Operand::with_value(Value value) const {
  Operand result(std::move(value));
  result.tensor_ = tensor_;
  result.is_number_ = is_number_;
  return result;
}

Operand::Operand(Value value)
    : dtype_(value.dtype()), shape_(value.shape()), value_(std::move(value)) {}

Operand Operand::of_number(double number) {
  Operand result;
  result.dtype_ = DType::F64;
  result.is_number_ = true;
  result.host_bits_ = to_bits(number, DType::F64);
  return result;
}

Operand Operand::of_number(int64_t number) {
  Operand result;
  result.dtype_ = DType::I64;
  result.is_number_ = true;
  result.host_bits_ = to_bits(number, DType::I64);
  return result;
}

Operand Operand::of_number(bool number) {
  Operand result = of_number(int64_t{number});
  result.dtype_ = DType::Bool;
  return result;
}

Operand Operand::of_symbolic_number(Value value, std::optional<Size> size) {
  Operand result(std::move(value));
  result.is_number_ = true;
  result.size_ = std::move(size);
  return result;
}

Shape Operand::strides() const {
  return tensor_ ? geometry_of(*tensor_).strides : dense_strides(shape_);
}

std::optional<double> Operand::host_value() const {
  return host_bits_ ? std::optional(bits_to_double(*host_bits_, dtype_)) : std::nullopt;
}

std::optional<double> Operand::guarded_host_value() const {
  Formulas* formulas = Formulas::active();
  if (host_bits_ || !is_number_ || !formulas) return host_value();
  const Node& node = *value().get();
  const bool is_size = node.prim == Prim::SizeValue && formulas->is_given(node.sizes[0]);
  const auto formula = is_size ? formulas->of(node.sizes[0]) : formula_of(node);
  if (!formula) return std::nullopt;
  return bits_to_double(formulas->guarded_value(*formula), dtype_);
}

std::optional<Size> Operand::as_size() const {
  return host_bits_ && !is_float(dtype_) ? bits_to_integer(*host_bits_, dtype_) : size_;
}

Value Operand::value() const {
  if (value_) return value_;
  if (host_bits_) {
    value_ = parameter(*host_bits_, dtype_);
  } else if (part_ != Part::Whole) {
    value_ = read_part(*tensor_, part_ == Part::Imaginary);
  } else {
    value_ = with_negative_bit(read(*tensor_, apart_from_forward), *tensor_);
  }
  return value_;
}

Value Operand::as(DType dtype) const {
  if (!host_bits_ || dtype == dtype_) return cast(value(), dtype);
  return parameter(is_float(dtype_) ? to_bits(bits_to_double(*host_bits_, dtype_), dtype)
                                    : to_bits(bits_to_integer(*host_bits_, dtype_), dtype),
                   dtype);
}

void Operand::assign(const Value& value) const {
  require(tensor_ != nullptr && part_ == Part::Whole);
  write_on_success(*tensor_, value);
}

}  // namespace bellows
