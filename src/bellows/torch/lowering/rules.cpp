#include "bellows/torch/lowering/rules.h"

#include <c10/core/DefaultDtype.h>
#include <c10/core/TensorImpl.h>

#include <algorithm>

#include "bellows/ir/size/geometry.h"
#include "bellows/runtime/runtime.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/tensor.h"

namespace bellows {
namespace {

int category(DType dtype) { return is_float(dtype) ? 2 : dtype == DType::Bool ? 0 : 1; }

// Stricter than `is_contiguous`: the stride of a dimension of size 1 can order a result too.
bool has_row_major_strides(const Operand& operand) {
  const c10::TensorImpl* tensor = operand.tensor();
  if (!tensor || operand.rank() <= 1) return true;
  if (const Geometry* geometry = symbolic_geometry(*tensor))
    return geometry->strides == dense_strides(geometry->sizes);
  const c10::IntArrayRef sizes = tensor->sizes();
  const c10::IntArrayRef strides = tensor->strides();
  int64_t stride = 1;
  for (int dim = operand.rank() - 1; dim >= 0; stride *= std::max<int64_t>(sizes[dim--], 1)) {
    if (strides[dim] != stride) return false;
  }
  return true;
}

// TensorIterator does not sort the dimensions of operands that are alike in shape and format.
std::optional<Layout> common_layout(ArrayRef<Size> shape, Operands operands) {
  SmallVector<Geometry, 3> geometries;
  for (const Operand* operand : operands) {
    if (!operand) continue;
    if (ArrayRef<Size>(operand->shape()) != shape) return std::nullopt;
    geometries.push_back({operand->shape(), operand->strides()});
  }
  const auto are_dense_in = [&](ArrayRef<int> order) {
    return std::ranges::all_of(geometries,
                               [&](const Geometry& x) { return surely(is_dense_in(x, order)); });
  };
  // A count that turns out to be 1 must not change the graph.
  if (geometries[0].is_static() && are_dense_in(dims_between(0, count_of(shape)))) return Layout();
  if (shape.size() == 4 && are_dense_in({0, 2, 3, 1})) return Layout{0, 2, 3, 1};
  return geometries[0].is_static() && llvm::all_equal(geometries) ? dense_order(geometries[0])
                                                                  : std::nullopt;
}

using Strides = SmallVector<int64_t, 6>;

// TensorIterator's insertion sort: the first operand that tells two dimensions apart decides.
Layout sorted_by_strides(ArrayRef<Size> shape, ArrayRef<Strides> operands) {
  const auto should_swap = [&](int inner, int outer) {
    for (const Strides& strides : operands) {
      if (strides[inner] == 0 || strides[outer] == 0) continue;
      if (strides[inner] != strides[outer]) return strides[inner] > strides[outer] ? 1 : -1;
      if (typical_value(shape[inner]) > typical_value(shape[outer])) return 1;
    }
    return 0;
  };
  Layout order = dims_between(0, count_of(shape));
  std::ranges::reverse(order);
  for (int next = 1; next < count_of(order); ++next) {
    for (int moved = next, other = next - 1; other >= 0; --other) {
      const int verdict = should_swap(order[other], order[moved]);
      if (verdict < 0) break;
      if (verdict > 0) std::swap(order[other], order[std::exchange(moved, other)]);
    }
  }
  std::ranges::reverse(order);
  return order;
}

Strides broadcast_strides(const Operand& operand, ArrayRef<Size> shape) {
  Strides result(shape.size());
  const Shape strides = operand.strides();
  const int skipped = count_of(shape) - operand.rank();
  for (int dim = std::max(-skipped, 0); dim < operand.rank(); ++dim) {
    const bool stretches = operand.size(dim) == 1 && shape[skipped + dim] != 1;
    result[skipped + dim] = stretches ? 0 : typical_value(strides[dim]);
  }
  return result;
}

Size broadcast_size(const Size& a, const Size& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (surely_equal(a, b)) return a;
  if (force_condition(is_equal(a, 1))) return b;
  if (!force_condition(is_equal(b, 1))) require_equal(a, b);
  return a;
}

}  // namespace

DType default_float_type() {
  return to_dtype(c10::get_default_dtype_as_scalartype()).value_or(DType::F32);
}

DType promote_types(DType a, DType b) {
  if (a == b) return a;
  if (category(a) != category(b)) return category(a) > category(b) ? a : b;
  if (byte_size(a) != byte_size(b)) return byte_size(a) > byte_size(b) ? a : b;
  // Neither of U8 and I8 holds the other, and nor does either of the narrow floats.
  return is_float(a) ? DType::F32 : DType::I16;
}

DType result_type(Operands operands) {
  // Tensors with dimensions, then those without, then numbers. A later rank counts only if it is of
  // a higher category.
  std::optional<DType> by_rank[3];
  for (const Operand* operand : operands) {
    if (!operand) continue;
    auto& slot = by_rank[operand->is_number() ? 2 : operand->rank() == 0 ? 1 : 0];
    const DType dtype = operand->is_number() && is_float(operand->dtype()) ? default_float_type()
                                                                           : operand->dtype();
    slot = promote_types(slot.value_or(dtype), dtype);
  }
  std::optional<DType> result;
  for (const auto& dtype : by_rank) {
    if (dtype && (!result || category(*dtype) > category(*result))) result = dtype;
  }
  return result.value_or(DType::Bool);
}

DType precise_type(DType dtype) {
  return dtype != DType::F64 && runtime().target.avoids_float64 ? DType::F32 : DType::F64;
}

bool can_cast(DType from, DType to) { return category(from) <= category(to); }

int wrap_dim(int64_t dim, int rank) {
  const int64_t limit = std::max(rank, 1);
  require(dim >= -limit && dim < limit, "a dimension is out of range");
  return static_cast<int>(dim < 0 ? dim + limit : dim);
}

void require_size(const Size& condition, ErrorKind kind, const char* message,
                  ArrayRef<Size> details) {
  if (condition == 1) return;
  require(decide(condition) != false, "the sizes of its arguments do not fit");
  expect(condition, kind, message, details);
}

void require_equal(const Size& a, const Size& b) {
  if (a == b) return;
  require_size(is_equal(a, b), ErrorKind::Runtime, "sizes that must match are {} and {}", {a, b});
}

void require_equal(ArrayRef<Size> a, ArrayRef<Size> b) {
  require(a.size() == b.size(), "the ranks of its arguments do not fit");
  for (size_t dim = 0; dim < a.size(); ++dim) require_equal(a[dim], b[dim]);
}

Shape broadcast_shapes(ArrayRef<Size> a, ArrayRef<Size> b) {
  Shape shape(a.size() >= b.size() ? a : b);
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    shape[shape.size() - back] = broadcast_size(a[a.size() - back], b[b.size() - back]);
  }
  return shape;
}

Shape broadcast_shapes(Operands operands) {
  Shape shape;
  for (const Operand* operand : operands) {
    if (operand && operand->rank() > 0 && operand->shape() != shape)
      shape = broadcast_shapes(shape, operand->shape());
  }
  return shape;
}

Value expand_to(const Value& x, ArrayRef<Size> shape) {
  const int skipped = count_of(shape) - x.rank();
  require(skipped >= 0);
  Value fitted = x;
  for (int dim = 0; dim < x.rank(); ++dim) {
    const Size& size = x.size(dim);
    const Size& wanted = shape[skipped + dim];
    if (size == 1 || size == wanted) continue;
    const bool stretches = !surely_equal(size, wanted) && force_condition(is_equal(size, 1));
    if (!stretches) require_equal(size, wanted);
    // A slice of everything renames the size, so that later operators see one expression.
    fitted = slice(fitted, dim, 0, stretches ? Size(1) : wanted);
  }
  return broadcast_to(fitted, shape);
}

Layout pointwise_layout(ArrayRef<Size> shape, Operands operands) {
  if (std::ranges::all_of(operands,
                          [](const Operand* x) { return !x || has_row_major_strides(*x); }))
    return {};
  if (auto layout = common_layout(shape, operands)) return std::move(*layout);
  SmallVector<Strides, 3> strides;
  for (const Operand* operand : operands) {
    if (operand) strides.push_back(broadcast_strides(*operand, shape));
  }
  return sorted_by_strides(shape, strides);
}

Layout layout_of(MemoryFormat format, int rank) {
  if (format == MemoryFormat::Contiguous) return {};
  require(format != MemoryFormat::Preserve &&
          rank == (format == MemoryFormat::ChannelsLast ? 4 : 5));
  Layout order = dims_between(0, rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Layout layout_like(const Operand& operand, std::optional<MemoryFormat> format) {
  if (format && *format != MemoryFormat::Preserve) return layout_of(*format, operand.rank());
  if (!operand.tensor() || operand.rank() <= 1) return {};
  const Geometry geometry = geometry_of(*operand.tensor());
  if (geometry.strides == dense_strides(geometry.sizes)) return {};
  if (auto order = dense_order(geometry)) return std::move(*order);
  return sorted_by_strides(operand.shape(), {broadcast_strides(operand, operand.shape())});
}

MemoryFormat suggested_format(const Operand& operand) {
  const c10::TensorImpl* tensor = operand.tensor();
  if (tensor && tensor->is_strides_like_channels_last()) return MemoryFormat::ChannelsLast;
  return tensor && tensor->is_strides_like_channels_last_3d() ? MemoryFormat::ChannelsLast3d
                                                              : MemoryFormat::Contiguous;
}

}  // namespace bellows
