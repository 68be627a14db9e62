#include "bellows/torch/host/storage_operators.h"

#include <ATen/EmptyTensor.h>
#include <ATen/native/ResizeCommon.h>
#include <ATen/native/TensorFactories.h>

#include <map>
#include <utility>

#include "bellows/runtime/recording/dynamic_sizes.h"
#include "bellows/torch/host/plain_kernel.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/eager_habits.h"
#include "bellows/torch/tensor/storage.h"
#include "bellows/torch/tensor/storage_slices.h"
#include "bellows/torch/tensor/tensor.h"

namespace bellows {
namespace {

using c10::IValue;

constexpr c10::DispatchKeySet kDeviceKeys(c10::DispatchKey::PrivateUse1);

c10::ScalarType checked_options(ArrayRef<IValue> options) {
  TORCH_CHECK(options[1].isNone() || options[1].toLayout() == c10::kStrided,
              "this layout is not supported on ", the_device());
  TORCH_CHECK(options[2].isNone() || options[2].toDevice().index() <= 0, "there is no device ",
              options[2].toDevice());
  return c10::dtype_or_default(options[0].toOptional<c10::ScalarType>());
}

at::Tensor uninitialized(at::Tensor tensor) {
  return fills_new_memory() ? at::native::fill_empty_deterministic_(tensor) : tensor;
}

IValue empty(ArrayRef<IValue> arguments) {
  return uninitialized(at::detail::empty_generic(
      arguments[0].toDimVector(), device_allocator(), kDeviceKeys,
      checked_options(arguments.drop_front()), arguments[5].toOptional<c10::MemoryFormat>()));
}

IValue empty_strided(ArrayRef<IValue> arguments) {
  return uninitialized(at::detail::empty_strided_generic(
      arguments[0].toDimVector(), arguments[1].toDimVector(), device_allocator(), kDeviceKeys,
      checked_options(arguments.drop_front(2))));
}

int64_t bytes_reached(const at::Tensor& self, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                      int64_t offset) {
  TORCH_CHECK(offset >= 0, "Tensor: invalid storage offset ", offset);
  at::detail::check_size_nonnegative(sizes);
  if (llvm::is_contained(sizes, 0)) return 0;
  return static_cast<int64_t>(
      at::detail::computeStorageNbytes(sizes, strides, self.itemsize(), offset));
}

// Returns how many bytes the storage had.
int64_t set_and_grow(const at::Tensor& self, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                     int64_t offset) {
  const int64_t bytes = bytes_reached(self, sizes, strides, offset);
  const int64_t had = with_graph([&] {
    c10::StorageImpl& storage = *self.storage().unsafeGetStorageImpl();
    const int64_t before = force(bytes_of(storage));
    if (bytes > before) resize_storage(storage, bytes);
    make_static(impl_of(self));
    return before;
  });
  impl_of(self).set_sizes_and_strides(sizes, strides, offset);
  return had;
}

at::DimVector strides_for(c10::IntArrayRef sizes, c10::MemoryFormat format) {
  const auto strides = at::detail::empty_meta(sizes, c10::kByte, format);
  return at::DimVector(strides.strides());
}

IValue resize(ArrayRef<IValue> arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  const at::DimVector sizes = arguments[1].toDimVector();
  const auto format = arguments[2].toOptional<c10::MemoryFormat>();
  if (!format && self.sizes().equals(sizes)) return self;
  const int64_t had =
      set_and_grow(self, sizes, strides_for(sizes, format.value_or(c10::MemoryFormat::Contiguous)),
                   self.storage_offset());
  if (fills_new_memory()) at::native::fill_resize_deterministic_(self, had);
  return self;
}

IValue set_storage(const at::Tensor& self, c10::Storage storage, int64_t offset,
                   c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  if (strides.empty() && !sizes.empty()) {
    return set_storage(self, std::move(storage), offset, sizes,
                       strides_for(sizes, c10::MemoryFormat::Contiguous));
  }
  TORCH_CHECK(storage.device_type() == kDeviceType,
              "Attempted to set the storage of a tensor on device \"", self.device(),
              "\" to a storage on different device \"", storage.device(), "\"");
  TORCH_CHECK(strides.size() == sizes.size(), "unequal size length (", sizes.size(),
              ") and stride length (", strides.size(), ")");
  if (const StorageSlice* slice = as_slice(storage)) {
    TORCH_CHECK(std::cmp_less_equal(bytes_reached(self, sizes, strides, offset), storage.nbytes()),
                "Trying to resize storage that is not resizable");
    TORCH_CHECK_NOT_IMPLEMENTED(slice->start % self.element_size() == 0, "a slice from byte ",
                                slice->start, " of a storage on ", the_device(),
                                " cannot hold elements of ", self.element_size(), " bytes");
    return set_storage(self, slice->whole, offset + slice->start / self.element_size(), sizes,
                       strides);
  }
  with_graph([&] { make_static(impl_of(self)); });
  impl_of(self).set_storage_keep_dtype(std::move(storage));
  set_and_grow(self, sizes, strides, offset);
  return self;
}

IValue set_to_part(ArrayRef<IValue> arguments) {
  return set_storage(arguments[0].toTensor(), arguments[1].toStorage(), arguments[2].toInt(),
                     arguments[3].toDimVector(), arguments[4].toDimVector());
}

IValue set_to_storage(ArrayRef<IValue> arguments) {
  const c10::Storage storage = arguments[1].toStorage();
  const int64_t bytes = storage.sym_nbytes().guard_int(__FILE__, __LINE__);
  return set_storage(arguments[0].toTensor(), storage, 0,
                     {bytes / arguments[0].toTensor().element_size()}, {});
}

IValue set_to_tensor(ArrayRef<IValue> arguments) {
  const at::Tensor& source = arguments[1].toTensor();
  const at::DimVector sizes(source.sizes());
  const at::DimVector strides(source.strides());
  return set_storage(arguments[0].toTensor(), source.storage(), source.storage_offset(), sizes,
                     strides);
}

IValue set_to_nothing(ArrayRef<IValue> arguments) {
  return set_storage(arguments[0].toTensor(), with_graph([] { return new_storage(0); }), 0, {0},
                     {});
}

IValue is_set_to(ArrayRef<IValue> arguments) {
  const at::Tensor& a = arguments[0].toTensor();
  const at::Tensor& b = arguments[1].toTensor();
  return a.is_alias_of(b) && a.storage_offset() == b.storage_offset() && a.sizes() == b.sizes() &&
         a.strides() == b.strides();
}

// A value never changes, so two storages that hold the same one are already copy-on-write.
IValue lazy_clone(ArrayRef<IValue> arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  const at::Tensor twin = with_graph([&] {
    const c10::StorageImpl& source = storage_of(impl_of(self));
    c10::Storage storage = new_storage(bytes_of(source));
    if (const Value& value = cell_of(source).value()) {
      cell_of(*storage.unsafeGetStorageImpl()).write(value);
    }
    return tensor_over(std::move(storage), self.dtype(), geometry_of(impl_of(self)));
  });
  twin._set_conj(self.is_conj());
  twin._set_neg(self.is_neg());
  return twin;
}

}  // namespace

BoxedFunction find_storage_operator(std::string_view name) {
  static const std::map<std::string_view, BoxedFunction> operators = {
      {"empty.memory_format", plain_kernel<empty>},
      {"empty_strided", plain_kernel<empty_strided>},
      {"resize_", plain_kernel<resize>},
      {"set_", plain_kernel<set_to_nothing>},
      {"set_.source_Storage", plain_kernel<set_to_storage>},
      {"set_.source_Storage_storage_offset", plain_kernel<set_to_part>},
      {"set_.source_Tensor", plain_kernel<set_to_tensor>},
      {"is_set_to", plain_kernel<is_set_to>},
      {"_lazy_clone", plain_kernel<lazy_clone>},
  };
  const auto found = operators.find(name);
  return found == operators.end() ? nullptr : found->second;
}

}  // namespace bellows
