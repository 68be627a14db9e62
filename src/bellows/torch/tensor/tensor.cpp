#include "bellows/torch/tensor/tensor.h"

#include <algorithm>
#include <ranges>
#include <typeinfo>

#include "bellows/ir/graph/expression.h"
#include "bellows/runtime/recording/dynamic_sizes.h"
#include "bellows/runtime/recording/short_sizes.h"
#include "bellows/runtime/recording/strided.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/decline.h"
#include "bellows/torch/tensor/storage.h"
#include "bellows/torch/tensor/sym_nodes.h"
#include "bellows/torch/tensor/thread_state.h"

namespace bellows {
namespace {

constexpr c10::DispatchKeySet kDeviceKeys(c10::DispatchKey::PrivateUse1);

using Numbers = c10::SmallVector<int64_t, 5>;

Numbers numbers(ArrayRef<Size> sizes, int64_t (*evaluate)(const Size&)) {
  Numbers result;
  for (const Size& size : sizes) result.push_back(evaluate(size));
  return result;
}

void set_static_geometry(c10::TensorImpl& tensor, const Geometry& geometry) {
  // `.data` and `.detach()` forbid changes of metadata to users, but this changes only its form.
  const bool was_allowed = tensor.allow_tensor_metadata_change();
  tensor.set_allow_tensor_metadata_change(true);
  tensor.set_sizes_and_strides(numbers(geometry.sizes, force), numbers(geometry.strides, force),
                               force(geometry.offset));
  tensor.set_allow_tensor_metadata_change(was_allowed);
}

// Answers in SymInts without evaluating anything, and in plain numbers by forcing them.
class SymbolicTensor final : public c10::TensorImpl {
 public:
  using TensorImpl::TensorImpl;

  const Geometry* geometry() const { return is_symbolic() ? &geometry_ : nullptr; }

  void set(const Geometry& geometry) {
    geometry_ = geometry;
    sym_sizes_.clear();
    sym_strides_.clear();
    for (const Size& size : geometry.sizes) sym_sizes_.push_back(to_sym_int(size));
    for (const Size& stride : geometry.strides) sym_strides_.push_back(to_sym_int(stride));
    is_forced_ = false;
    set_symbolic(true);
  }

  void become_plain() { set_symbolic(false); }

  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(const c10::VariableVersion& version,
                                                         bool allow_change) const override {
    if (!is_symbolic()) return TensorImpl::shallow_copy_and_detach(version, allow_change);
    auto copy = c10::make_intrusive<SymbolicTensor>(c10::Storage(storage_), key_set_, data_type_);
    copy_tensor_metadata(this, copy.get(), version, allow_change);
    copy->geometry_ = geometry_;
    copy->sym_sizes_ = sym_sizes_;
    copy->sym_strides_ = sym_strides_;
    copy->set_symbolic(true);
    return copy;
  }

  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(c10::VariableVersion&& version,
                                                         bool allow_change) const override {
    return shallow_copy_and_detach(version, allow_change);
  }

  void shallow_copy_from(const c10::intrusive_ptr<TensorImpl>& source) override {
    with_graph([&] { make_static(*source); });
    become_plain();
    TensorImpl::shallow_copy_from(source);
  }

 protected:
  int64_t dim_custom() const override { return geometry_.rank(); }
  c10::SymIntArrayRef sym_sizes_custom() const override {
    // The tracer refuses symbols. It records that a size was asked for, and not the answer.
    return is_jit_tracing() ? c10::fromIntArrayRefKnownNonNegative(sizes_custom()) : sym_sizes_;
  }
  c10::SymIntArrayRef sym_strides_custom() const override { return sym_strides_; }
  c10::SymInt sym_numel_custom() const override { return to_sym_int(geometry_.numel()); }
  c10::SymInt sym_storage_offset_custom() const override { return to_sym_int(geometry_.offset); }

  c10::IntArrayRef sizes_custom() const override { return forced().sizes_; }
  c10::IntArrayRef strides_custom() const override { return forced().strides_; }
  int64_t size_custom(int64_t dim) const override {
    return value_of(geometry_.sizes[c10::maybe_wrap_dim(dim, dim_custom(), false)]);
  }
  int64_t numel_custom() const override { return value_of(geometry_.numel()); }
  int64_t storage_offset_custom() const override { return value_of(geometry_.offset); }

  c10::SymBool sym_is_contiguous_custom(at::MemoryFormat format) const override {
    const int rank = geometry_.rank();
    Dims order = dims_between(0, rank);
    if (format == at::MemoryFormat::ChannelsLast || format == at::MemoryFormat::ChannelsLast3d) {
      if (rank != (format == at::MemoryFormat::ChannelsLast ? 4 : 5)) return false;
      std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    }
    return with_graph([&] { return to_sym_bool(is_dense_in(geometry_, order)); });
  }

  bool is_strides_like_custom(at::MemoryFormat format) const override {
    return with_graph([&] {
      const Numbers sizes = numbers(geometry_.sizes, typical_value);
      const Numbers strides = numbers(geometry_.strides, typical_value);
      if (format == at::MemoryFormat::ChannelsLast)
        return c10::is_channels_last_strides_2d(sizes, strides);
      return format == at::MemoryFormat::ChannelsLast3d &&
             c10::is_channels_last_strides_3d(sizes, strides);
    });
  }

  c10::SymBool sym_is_non_overlapping_and_dense_custom() const override {
    return with_graph([&] { return dense_order(geometry_).has_value(); });
  }

 private:
  // The flag makes composites ask questions that need no answer, as `is_contiguous_or_false` does.
  void set_symbolic(bool symbolic) {
    has_symbolic_sizes_strides_ = symbolic;
    set_custom_sizes_strides(symbolic ? SizesStridesPolicy::CustomSizes
                                      : SizesStridesPolicy::Default);
  }

  bool is_symbolic() const { return matches_custom(SizesStridesPolicy::CustomSizes); }

  static int64_t value_of(const Size& size) {
    return with_graph([&] { return force(size); });
  }

  const SymbolicTensor& forced() const {
    with_graph([&] {
      if (is_forced_) return;
      sizes_ = numbers(geometry_.sizes, force);
      strides_ = numbers(geometry_.strides, force);
      is_forced_ = true;
    });
    return *this;
  }

  Geometry geometry_;
  c10::SmallVector<c10::SymInt, 4> sym_sizes_;
  c10::SmallVector<c10::SymInt, 4> sym_strides_;
  mutable bool is_forced_ = false;
  mutable Numbers sizes_;
  mutable Numbers strides_;
};

bool is_of_subclass(const c10::TensorImpl& tensor) {
  return &typeid(tensor) == &typeid(SymbolicTensor);
}

// Where dimensions of size 1 stand shows in the strides, but not in the order of the elements.
bool moves_elements(ArrayRef<int> order, ArrayRef<Size> shape) {
  return !std::ranges::is_sorted(order |
                                 std::views::filter([&](int dim) { return shape[dim] != 1; }));
}

DType dtype_of(const c10::TensorImpl& tensor) {
  const auto dtype = to_dtype(tensor.dtype().toScalarType());
  if (!dtype) decline();
  return *dtype;
}

template <typename... Arguments>
at::TensorBase tensor_with(const Geometry& geometry, Arguments&&... arguments) {
  at::TensorBase tensor =
      geometry.is_static()
          ? at::detail::make_tensor_base<c10::TensorImpl>(std::forward<Arguments>(arguments)...)
          : at::detail::make_tensor_base<SymbolicTensor>(std::forward<Arguments>(arguments)...);
  set_geometry(*tensor.unsafeGetTensorImpl(), geometry);
  return tensor;
}

}  // namespace

const Geometry* symbolic_geometry(const c10::TensorImpl& tensor) {
  return is_of_subclass(tensor) ? static_cast<const SymbolicTensor&>(tensor).geometry() : nullptr;
}

Geometry geometry_of(const c10::TensorImpl& tensor) {
  if (const Geometry* geometry = symbolic_geometry(tensor)) return *geometry;
  const c10::IntArrayRef sizes = tensor.sizes();
  const c10::IntArrayRef strides = tensor.strides();
  return {Shape(sizes.begin(), sizes.end()), Shape(strides.begin(), strides.end()),
          tensor.storage_offset()};
}

void set_geometry(c10::TensorImpl& tensor, const Geometry& geometry) {
  if (is_of_subclass(tensor)) {
    auto& symbolic = static_cast<SymbolicTensor&>(tensor);
    if (!geometry.is_static()) return symbolic.set(geometry);
    symbolic.become_plain();
  }
  set_static_geometry(tensor, geometry);
}

void make_static(c10::TensorImpl& tensor) {
  const Geometry* geometry = symbolic_geometry(tensor);
  if (!geometry) return;
  for (const Size& size : geometry->sizes) force(size);
  for (const Size& stride : geometry->strides) force(stride);
  force(geometry->offset);
  force(bytes_of(storage_of(tensor)));
  set_geometry(tensor, with_known_values(*geometry));
}

at::TensorBase tensor_over(c10::Storage storage, caffe2::TypeMeta dtype, const Geometry& geometry) {
  return tensor_with(geometry, std::move(storage), kDeviceKeys, dtype);
}

at::TensorBase view_of(const c10::TensorImpl& base, c10::Storage storage,
                       const Geometry& geometry) {
  return tensor_with(geometry, c10::TensorImpl::VIEW, std::move(storage), base.key_set(),
                     base.dtype());
}

at::TensorBase new_tensor(const Value& result, ArrayRef<int> order) {
  const Value value = with_short_shape(result);
  c10::Storage storage = new_storage(value.numel() * byte_size(value.dtype()));
  cell_of(*storage.unsafeGetStorageImpl())
      .write(moves_elements(order, value.shape()) ? permute(value, order) : value);
  return tensor_over(std::move(storage), c10::scalarTypeToTypeMeta(to_scalar_type(value.dtype())),
                     {value.shape(), dense_strides(value.shape(), order)});
}

Value read(const c10::TensorImpl& tensor, Value (*through)(const Value&)) {
  Value base = contents_of(storage_of(tensor), dtype_of(tensor));
  if (through) base = through(base);
  if (const Geometry* geometry = symbolic_geometry(tensor)) return read_strided(base, *geometry);
  // Most tensors are their storage's value as it is.
  const bool is_whole = tensor.is_contiguous() && tensor.storage_offset() == 0 &&
                        std::ranges::equal(base.shape(), tensor.sizes(),
                                           [](const Size& a, int64_t b) { return a == b; });
  return is_whole ? base : read_strided(base, geometry_of(tensor));
}

Value written(const c10::TensorImpl& tensor, const Value& value) {
  const DType dtype = dtype_of(tensor);
  const Geometry geometry = geometry_of(tensor);
  const auto storage_elements = exact_quotient(bytes_of(storage_of(tensor)), byte_size(dtype));
  require(storage_elements.has_value());
  const Value update = cast(value, dtype);
  if (Value whole = as_whole_base(geometry, storage_elements.value_or(0), update)) return whole;
  return write_strided(contents_of(storage_of(tensor), dtype), geometry, update);
}

}  // namespace bellows
