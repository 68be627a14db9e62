#include "bellows/torch/host/host_tensors.h"

#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <cstring>

#include "bellows/runtime/execution/step_boundary.h"
#include "bellows/runtime/recording/dynamic_sizes.h"
#include "bellows/runtime/runtime.h"
#include "bellows/torch/host/nested.h"
#include "bellows/torch/host/sparse.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/complex.h"
#include "bellows/torch/tensor/storage.h"
#include "bellows/torch/tensor/tensor.h"

namespace bellows {
namespace {

constexpr std::string_view kReadCause = "a tensor was read on the host";

// Memory that a custom operator keeps, or that Python can see, might still change, and is copied.
Memory take_memory(const c10::Storage& storage, bool is_private) {
  c10::StorageImpl& impl = *storage.unsafeGetStorageImpl();
  const c10::DataPtr& pointer = impl.data_ptr();
  if (is_private && pointer.get() &&
      pointer.get_deleter() == c10::GetCPUAllocator()->raw_deleter()) {
    auto* owner = new c10::DataPtr(impl.set_data_ptr(c10::DataPtr(nullptr, c10::kCPU)));
    return {owner->get(), [owner](void* /*data*/) { delete owner; }};
  }
  Memory copy = with_graph([&] { return allocate(static_cast<int64_t>(impl.nbytes())); });
  if (impl.nbytes() > 0) std::memcpy(copy.get(), pointer.get(), impl.nbytes());
  return copy;
}

// A storage's value has the shape of the tensor that fills it, so that reading that takes no view.
Value value_of(Memory memory, int64_t bytes, const at::Tensor& host) {
  const auto part = part_type(host.scalar_type());
  const auto dtype = part ? part : to_dtype(host.scalar_type());
  if (!dtype || bytes % byte_size(*dtype) != 0)
    return input_from(std::move(memory), DType::U8, {bytes});
  Geometry geometry = geometry_of(*host.unsafeGetTensorImpl());
  if (part) geometry = as_pairs(geometry);
  const auto order = dense_order(geometry);
  Shape shape{bytes / byte_size(*dtype)};
  if (order && geometry.numel() == shape[0]) {
    shape.clear();
    for (const int dim : *order) shape.push_back(geometry.sizes[dim]);
  }
  return input_from(std::move(memory), *dtype, shape);
}

// A view may have been taken on the strength of a check that then failed.
void require_within(int64_t begin, int64_t end, int64_t bytes) {
  if (begin >= 0 && end <= bytes) return;
  fail(ErrorKind::Runtime, "a view spans bytes ", begin, " to ", end, " of a storage of ", bytes);
}

void copy_lazy_bits(const at::TensorBase& from, const at::TensorBase& to) {
  to._set_conj(from.is_conj());
  to._set_neg(from.is_neg());
}

}  // namespace

c10::Storage host_storage(const BufferRef& buffer, int64_t bytes) {
  void* data = resident(buffer).on_host().get();
  c10::DataPtr pointer(
      data, new BufferRef(buffer.share()),
      [](void* context) { delete static_cast<BufferRef*>(context); }, c10::kCPU);
  return {c10::Storage::use_byte_size_t(), static_cast<size_t>(bytes), std::move(pointer),
          c10::GetCPUAllocator(), true};
}

void HostTensors::add(const at::Tensor& tensor, bool is_written) {
  if (is_sparse(tensor)) {
    for (const at::Tensor& part : parts_of(tensor)) add(part, is_written);
    return;
  }
  auto found = std::ranges::find_if(
      pairs_, [&](const Pair& pair) { return pair.device.is_alias_of(tensor.storage()); });
  if (found == pairs_.end()) found = pairs_.insert(found, {tensor.storage()});
  found->is_written |= is_written;
}

void HostTensors::compute(std::string_view cause) {
  with_graph([&] {
    SmallVector<const c10::StorageImpl*> storages;
    for (const Pair& pair : pairs_) storages.push_back(pair.device.unsafeGetStorageImpl());
    compute_storages(storages, cause);
    release_pinned_memory();
    // That may have waited for a collective, while another thread wrote.
    compute_storages(storages, cause);
    for (Pair& pair : pairs_) {
      const c10::StorageImpl& storage = *pair.device.unsafeGetStorageImpl();
      const int64_t bytes = force(bytes_of(storage));
      if (pair.is_written) make_private(storage);
      pair.host = host_storage(buffer_of(storage), bytes);
      pair.original_data = pair.host.data();
    }
  });
}

void HostTensors::pair(c10::Storage device, c10::Storage host) {
  pairs_.push_back({std::move(device), std::move(host)});
}

at::Tensor HostTensors::on_host(const at::Tensor& tensor) const {
  if (is_strided_nested(tensor)) return nested_over(on_host(elements_of(tensor)), tensor);
  if (is_sparse(tensor)) {
    SparseParts parts = parts_of(tensor);
    for (at::Tensor& part : parts) part = on_host(part);
    return sparse_over(parts, tensor);
  }
  const auto found = std::ranges::find_if(
      pairs_, [&](const Pair& pair) { return pair.device.is_alias_of(tensor.storage()); });
  at::Tensor host = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(found->host), c10::DispatchKeySet(c10::DispatchKey::CPU), tensor.dtype());
  with_graph([&] {
    c10::TensorImpl& impl = *host.unsafeGetTensorImpl();
    set_geometry(impl, geometry_of(*tensor.unsafeGetTensorImpl()));
    require_within(host.storage_offset() * host.element_size(),
                   reach_of(geometry_of(impl)).constant() * host.element_size(),
                   static_cast<int64_t>(found->host.nbytes()));
  });
  copy_lazy_bits(tensor, host);
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number())
    host.unsafeGetTensorImpl()->set_wrapped_number(true);
  return host;
}

const HostTensors::Pair* HostTensors::find_host(const at::Tensor& host) const {
  const auto found = std::ranges::find_if(
      pairs_, [&](const Pair& pair) { return pair.host.is_alias_of(host.storage()); });
  return found == pairs_.end() ? nullptr : &*found;
}

void HostTensors::write_back(const at::Tensor& tensor, const at::Tensor& host) {
  // It cannot be resized, so the kernel has written the very memory of its storage.
  if (is_strided_nested(tensor)) return;
  if (is_sparse(tensor)) {
    // The kernel may have resized the parts, or put others in their place.
    SparseParts parts = parts_of(tensor);
    const SparseParts on_host = parts_of(host);
    for (size_t i = 0; i < parts.size(); ++i) {
      const Pair* pair = find_host(on_host[i]);
      if (pair && pair->device.is_alias_of(parts[i].storage())) {
        write_back(parts[i], on_host[i]);
      } else {
        parts[i] = on_device(on_host[i]);
      }
    }
    return set_parts(tensor, parts, host);
  }
  c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  const Pair* pair = find_host(host);
  if (!pair || !pair->device.is_alias_of(tensor.storage())) {
    impl.set_storage_keep_dtype(on_device(host).storage());
  } else if (host.storage().data() != pair->original_data) {
    const auto bytes = static_cast<int64_t>(host.storage().nbytes());
    Memory memory = take_memory(host.storage(), false);
    with_graph([&] {
      c10::StorageImpl& storage = *pair->device.unsafeGetStorageImpl();
      resize_storage(storage, 0);
      resize_storage(storage, bytes);
      cell_of(storage).write(value_of(std::move(memory), bytes, host));
    });
  }
  with_graph([&] {
    const Geometry geometry = geometry_of(*host.unsafeGetTensorImpl());
    if (with_known_values(geometry_of(impl)) != geometry) set_geometry(impl, geometry);
  });
  copy_lazy_bits(host, tensor);
}

at::Tensor HostTensors::on_device(at::Tensor host) {
  if (is_strided_nested(host)) return nested_over(on_device(elements_of(host)), host);
  if (is_sparse(host)) {
    SparseParts parts = parts_of(host);
    for (at::Tensor& part : parts) part = on_device(part);
    return sparse_over(parts, host);
  }
  TORCH_CHECK_NOT_IMPLEMENTED(host.layout() == c10::kStrided && !host.is_quantized(), the_device(),
                              " holds only strided and sparse tensors, not ", host.toString());
  if (host._is_zerotensor()) host = host.new_zeros(host.sizes());
  const Geometry geometry = geometry_of(*host.unsafeGetTensorImpl());
  if (!find_host(host)) {
    const auto bytes = static_cast<int64_t>(host.storage().nbytes());
    // Only PyTorch's own counts can tell whether its kernel has kept the result.
    Memory memory =
        take_memory(host.storage(), host.use_count() == 1 && host.storage().use_count() == 1);
    c10::Storage storage = with_graph([&] {
      c10::Storage made = new_storage(bytes);
      cell_of(*made.unsafeGetStorageImpl()).write(value_of(std::move(memory), bytes, host));
      return made;
    });
    pairs_.push_back({std::move(storage), host.storage()});
  }
  c10::Storage storage = find_host(host)->device;
  at::Tensor result =
      with_graph([&] { return tensor_over(std::move(storage), host.dtype(), geometry); });
  copy_lazy_bits(host, result);
  return result;
}

at::Tensor read_on_host(const at::Tensor& tensor) {
  HostTensors tensors;
  tensors.add(tensor, false);
  tensors.compute(kReadCause);
  with_graph([&] { runtime().events.record(EventKind::HostRead, kReadCause); });
  return tensors.on_host(tensor);
}

uint64_t read_element(const at::Tensor& tensor) {
  return with_graph([&] {
    const c10::StorageImpl& storage = storage_of(*tensor.unsafeGetTensorImpl());
    compute_storages({&storage}, kReadCause);
    runtime().events.record(EventKind::HostRead, kReadCause);
    const int64_t start = tensor.storage_offset() * tensor.element_size();
    require_within(start, start + tensor.element_size(), force(bytes_of(storage)));
    uint64_t bits = 0;
    std::memcpy(&bits, static_cast<const char*>(buffer_of(storage)->data()) + start,
                tensor.element_size());
    return bits;
  });
}

}  // namespace bellows
