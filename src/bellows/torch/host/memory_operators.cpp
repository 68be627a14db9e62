#include "bellows/torch/host/memory_operators.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/from_blob.h>

#include <map>

#include "bellows/runtime/execution/step_boundary.h"
#include "bellows/runtime/recording/dynamic_sizes.h"
#include "bellows/runtime/recording/strided.h"
#include "bellows/runtime/reports/events.h"
#include "bellows/torch/host/fallback.h"
#include "bellows/torch/host/host_tensors.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/storage.h"
#include "bellows/torch/tensor/tensor.h"

namespace bellows {
namespace {

using c10::IValue;
using Stack = std::vector<IValue>;

constexpr c10::DispatchKeySet kDeviceKeys(c10::DispatchKey::PrivateUse1);

c10::TensorImpl& impl_of(const at::TensorBase& tensor) { return *tensor.unsafeGetTensorImpl(); }

// Adapts a function of the arguments, with plain numbers, to the stack.
template <IValue (*Function)(ArrayRef<IValue>)>
void boxed(const c10::OperatorHandle& op, Stack* stack) {
  const size_t count = op.schema().arguments().size();
  force_numbers(*stack, count);
  IValue result = Function(ArrayRef<IValue>(*stack).take_back(count));
  torch::jit::drop(*stack, count);
  stack->push_back(std::move(result));
}

c10::ScalarType checked_options(ArrayRef<IValue> options) {
  TORCH_CHECK(options[1].isNone() || options[1].toLayout() == c10::kStrided,
              "this layout is not supported on ", the_device());
  TORCH_CHECK(options[2].isNone() || options[2].toDevice().index() <= 0, "there is no device ",
              options[2].toDevice());
  return c10::dtype_or_default(options[0].toOptional<c10::ScalarType>());
}

IValue empty(ArrayRef<IValue> arguments) {
  return at::Tensor(at::detail::empty_generic(arguments[0].toDimVector(), device_allocator(),
                                              kDeviceKeys, checked_options(arguments.drop_front()),
                                              arguments[5].toOptional<c10::MemoryFormat>()));
}

IValue empty_strided(ArrayRef<IValue> arguments) {
  return at::Tensor(at::detail::empty_strided_generic(
      arguments[0].toDimVector(), arguments[1].toDimVector(), device_allocator(), kDeviceKeys,
      checked_options(arguments.drop_front(2))));
}

void set_and_grow(const at::Tensor& self, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                  int64_t offset) {
  TORCH_CHECK(offset >= 0, "Tensor: invalid storage offset ", offset);
  at::detail::check_size_nonnegative(sizes);
  const bool is_empty = llvm::is_contained(sizes, 0);
  const auto bytes = static_cast<int64_t>(
      is_empty ? 0 : at::detail::computeStorageNbytes(sizes, strides, self.itemsize(), offset));
  with_graph([&] {
    c10::StorageImpl& storage = *self.storage().unsafeGetStorageImpl();
    if (bytes > force(bytes_of(storage))) resize_storage(storage, bytes);
    make_static(impl_of(self));
  });
  impl_of(self).set_sizes_and_strides(sizes, strides, offset);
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
  set_and_grow(self, sizes, strides_for(sizes, format.value_or(c10::MemoryFormat::Contiguous)),
               self.storage_offset());
  return self;
}

IValue set_storage(const at::Tensor& self, c10::Storage storage, int64_t offset,
                   c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  TORCH_CHECK(storage.device_type() == kDeviceType,
              "Attempted to set the storage of a tensor on device \"", self.device(),
              "\" to a storage on different device \"", storage.device(), "\"");
  TORCH_CHECK(strides.empty() || strides.size() == sizes.size(), "unequal size length (",
              sizes.size(), ") and stride length (", strides.size(), ")");
  with_graph([&] { make_static(impl_of(self)); });
  impl_of(self).set_storage_keep_dtype(std::move(storage));
  set_and_grow(
      self, sizes,
      strides.empty() ? strides_for(sizes, c10::MemoryFormat::Contiguous) : at::DimVector(strides),
      offset);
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

// The caller may reuse its memory, so this copies at once.
void upload(const at::Tensor& self, const at::Tensor& source, DType dtype) {
  const auto order = with_graph([&] {
    note_upload(static_cast<int64_t>(self.numel() * self.itemsize()));
    make_static(impl_of(self));
    return dense_order(geometry_of(impl_of(self))).value_or(Dims());
  });
  const Shape shape(self.sizes().begin(), self.sizes().end());
  const Geometry dense{shape, dense_strides(shape, order)};
  Memory memory = with_graph([&] { return allocate(self.numel() * self.element_size()); });
  at::DimVector strides;
  for (const Size& stride : dense.strides) strides.push_back(stride.constant());
  at::from_blob(memory.get(), self.sizes(), strides, self.scalar_type()).copy_(source);
  with_graph([&] {
    Shape in_memory;
    for (int i = 0; i < dense.rank(); ++i) in_memory.push_back(shape[order.empty() ? i : order[i]]);
    const Value value = read_strided(input_from(std::move(memory), dtype, in_memory), dense);
    cell_of(storage_of(impl_of(self))).write(written(impl_of(self), value));
  });
}

IValue copy(ArrayRef<IValue> arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  const at::Tensor& source = arguments[1].toTensor();
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  if (self.is_meta() || self.is_same(source)) return self;
  if (!is_on_device(impl_of(self))) return self.copy_(read_on_host(source));
  const bool is_upload = !is_on_device(impl_of(source));
  const auto dtype = to_dtype(self.scalar_type());
  const bool is_plain = dtype && !self.is_neg() && !llvm::is_contained(self.strides(), 0) &&
                        self.storage().sym_nbytes() % self.element_size() == 0;
  if (is_upload && is_plain) {
    upload(self, source, *dtype);
    return self;
  }
  HostTensors tensors;
  tensors.add(self, true);
  if (!is_upload) tensors.add(source, false);
  tensors.compute("a copy that the graph cannot express");
  tensors.on_host(self).copy_(is_upload ? source : tensors.on_host(source));
  return self;
}

// Reading a tensor gives its size too, so that size does not count as forced.
void to_copy(const c10::OperatorHandle& op, Stack* stack) {
  const auto arguments = stack->end() - static_cast<ptrdiff_t>(op.schema().arguments().size());
  const at::Tensor self = arguments[0].toTensor();
  if (arguments[3].isDevice() && arguments[3].toDevice().is_cpu() && is_on_device(impl_of(self))) {
    arguments[0] = read_on_host(self);
  }
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

IValue item(ArrayRef<IValue> arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  const auto dtype = to_dtype(self.scalar_type());
  if (!dtype || self.dim() > 0 || self.is_neg()) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return read_on_host(self).item();
  }
  const Bits bits = read_element(self);
  if (*dtype == DType::Bool) return bits != 0;
  return is_float(*dtype) ? IValue(bits_to_double(bits, *dtype))
                          : IValue(bits_to_integer(bits, *dtype));
}

IValue equal(ArrayRef<IValue> arguments) {
  const at::Tensor& a = arguments[0].toTensor();
  const at::Tensor& b = arguments[1].toTensor();
  TORCH_CHECK(a.device() == b.device(),
              "Cannot compare two tensors on different devices. Got: ", a.device(), " and ",
              b.device());
  return read_on_host(a).equal(read_on_host(b));
}

}  // namespace

BoxedFunction find_memory_operator(std::string_view name) {
  static const std::map<std::string_view, BoxedFunction> operators = {
      {"empty.memory_format", boxed<empty>},
      {"empty_strided", boxed<empty_strided>},
      {"resize_", boxed<resize>},
      {"set_", boxed<set_to_nothing>},
      {"set_.source_Storage", boxed<set_to_storage>},
      {"set_.source_Storage_storage_offset", boxed<set_to_part>},
      {"set_.source_Tensor", boxed<set_to_tensor>},
      {"is_set_to", boxed<is_set_to>},
      {"copy_", boxed<copy>},
      {"_to_copy", to_copy},
      {"_local_scalar_dense", boxed<item>},
      {"equal", boxed<equal>},
  };
  const auto found = operators.find(name);
  return found == operators.end() ? nullptr : found->second;
}

}  // namespace bellows
