#include "bellows/torch/tensor/complex.h"

#include "bellows/ir/graph/expression.h"
#include "bellows/runtime/recording/short_sizes.h"
#include "bellows/runtime/recording/strided.h"
#include "bellows/torch/tensor/decline.h"
#include "bellows/torch/tensor/storage.h"
#include "bellows/torch/tensor/tensor.h"

namespace bellows {
namespace {

DType part_type_of(const c10::TensorImpl& tensor) {
  const auto dtype = part_type(tensor.dtype().toScalarType());
  if (!dtype) decline();
  return *dtype;
}

Value interleaved(const Value& real, const Value& imaginary) {
  const int last = real.rank();
  return concat({unsqueeze(real, last), unsqueeze(imaginary, last)}, last);
}

// Whether a value is a pending result of `interleaved`.
bool is_interleaved(const Value& pairs) {
  const int last = pairs.rank() - 1;
  return pairs->prim == Prim::Concat && pairs->attrs.as<DimAttrs>().dim == last &&
         pairs->operands.size() == 2 && pairs.size(last) == 2 && pairs->operands[0].size(last) == 1;
}

// The same function takes a part from how it is stored to what it means, and back.
Value with_lazy_sign(const Value& part, const c10::TensorImpl& tensor, bool is_imaginary) {
  return tensor.is_neg() != (is_imaginary && tensor.is_conj()) ? -part : part;
}

}  // namespace

std::optional<DType> part_type(c10::ScalarType type) {
  if (type == c10::kComplexFloat) return DType::F32;
  return type == c10::kComplexDouble ? std::optional(DType::F64) : std::nullopt;
}

Geometry as_pairs(Geometry geometry) {
  for (Size& stride : geometry.strides) stride = stride * 2;
  geometry.sizes.push_back(2);
  geometry.strides.push_back(1);
  geometry.offset = geometry.offset * 2;
  return geometry;
}

Value with_negative_bit(const Value& x, const c10::TensorImpl& tensor) {
  if (!tensor.is_neg()) return x;
  return cast(-cast(x, arithmetic_type(x.dtype())), x.dtype());
}

Value read_part(const c10::TensorImpl& tensor, bool is_imaginary) {
  const Value base = contents_of(storage_of(tensor), part_type_of(tensor));
  const Geometry geometry = geometry_of(tensor);
  const int which = is_imaginary ? 1 : 0;
  Value part;
  if (is_interleaved(base)) {
    // Reading past the join lets a chain of operators fuse, with no pairs in between.
    const Value parts = reshape(base->operands[which], ArrayRef<Size>(base.shape()).drop_back());
    part = read_strided(parts, geometry);
  } else {
    part = take_at(read_strided(base, as_pairs(geometry)), geometry.rank(), which);
  }
  return with_lazy_sign(part, tensor, is_imaginary);
}

Value written_parts(const c10::TensorImpl& tensor, const Value& real, const Value& imaginary) {
  const DType dtype = part_type_of(tensor);
  const Geometry geometry = geometry_of(tensor);
  const Value first = with_lazy_sign(cast(real, dtype), tensor, false);
  const Value second = with_lazy_sign(cast(imaginary, dtype), tensor, true);
  if (const auto pairs = exact_quotient(bytes_of(storage_of(tensor)), 2 * byte_size(dtype))) {
    if (const Value whole = as_whole_base(geometry, *pairs, first)) {
      return interleaved(whole, as_whole_base(geometry, *pairs, second));
    }
  }
  return written_pairs(tensor, interleaved(first, second));
}

Value written_pairs(const c10::TensorImpl& tensor, const Value& pairs) {
  const Geometry geometry = as_pairs(geometry_of(tensor));
  const auto reals = exact_quotient(bytes_of(storage_of(tensor)), byte_size(pairs.dtype()));
  require(reals.has_value());
  if (Value whole = as_whole_base(geometry, reals.value_or(0), pairs)) return whole;
  return write_strided(contents_of(storage_of(tensor), pairs.dtype()), geometry, pairs);
}

at::TensorBase new_complex_tensor(const Value& real, const Value& imaginary, ArrayRef<int> order) {
  const DType dtype = real.dtype();
  require(is_wide_float(dtype), "of the complex dtypes Bellows compiles complex64 and complex128");
  const Value first = with_short_shape(real);
  const Shape& shape = first.shape();
  Value second = imaginary;
  // A slice of everything renames a size, so that both parts have the same expressions.
  for (int dim = 0; dim < first.rank(); ++dim) second = slice(second, dim, 0, shape[dim]);
  c10::Storage storage = new_storage(first.numel() * (2 * byte_size(dtype)));
  cell_of(*storage.unsafeGetStorageImpl())
      .write(interleaved(permute(first, order), permute(second, order)));
  const auto type = dtype == DType::F32 ? c10::kComplexFloat : c10::kComplexDouble;
  return tensor_over(std::move(storage), c10::scalarTypeToTypeMeta(type),
                     {shape, dense_strides(shape, order)});
}

}  // namespace bellows
