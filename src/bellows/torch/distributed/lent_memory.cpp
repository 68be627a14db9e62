#include "bellows/torch/distributed/lent_memory.h"

#include <ATen/EmptyTensor.h>

#include <algorithm>

#include "bellows/ir/graph/builder.h"
#include "bellows/runtime/execution/step_boundary.h"
#include "bellows/runtime/recording/dynamic_sizes.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/storage.h"
#include "bellows/torch/tensor/tensor.h"

namespace bellows {
namespace {

UsedBytes bytes_used_by(const at::Tensor& tensor, bool is_written) {
  if (symbolic_geometry(impl_of(tensor))) return {0, kUnbounded, is_written};
  const size_t end = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(),
                                                      tensor.itemsize(), tensor.storage_offset());
  return {tensor.storage_offset() * tensor.element_size(), static_cast<int64_t>(end), is_written};
}

c10::Storage storage_over(std::shared_ptr<Memory> memory, int64_t bytes) {
  void* data = memory->get();
  c10::DataPtr pointer(
      data, new std::shared_ptr<Memory>(std::move(memory)),
      [](void* context) { delete static_cast<std::shared_ptr<Memory>*>(context); }, c10::kCPU);
  return {c10::Storage::use_byte_size_t(), static_cast<size_t>(bytes), std::move(pointer)};
}

}  // namespace

void LentMemory::add(const at::Tensor& tensor, bool is_written) {
  auto found = std::ranges::find_if(
      loans_, [&](const Loan& loan) { return loan.storage.is_alias_of(tensor.storage()); });
  if (found == loans_.end()) found = loans_.insert(found, {tensor.storage()});
  found->bytes.push_back(bytes_used_by(tensor, is_written));
  found->is_written |= is_written;
}

// Transfers on separate parts of one storage run side by side.
Arrival* LentMemory::Loan::arrival_to_join(const Transfer* transfer) const {
  const Value& value = cell_of(*storage.unsafeGetStorageImpl()).value();
  Arrival* arrival = value ? Arrival::of(*value.get()) : nullptr;
  if (!arrival || !transfer || !arrival->has_room_for(bytes)) return nullptr;
  // Any claim but the cell's is an earlier reader, which must neither see nor await this transfer.
  return value->claims() == 1 && value->buffer.is_sole_owner() ? arrival : nullptr;
}

c10::Storage LentMemory::Loan::lend(const std::shared_ptr<Transfer>& transfer) const {
  const c10::StorageImpl& impl = *storage.unsafeGetStorageImpl();
  const int64_t size = force(bytes_of(impl));
  Arrival* arrival = arrival_to_join(transfer.get());
  if (!arrival && !is_written) return host_storage(buffer_of(impl), size);
  if (!arrival) {
    make_private(impl);
    arrival = &Arrival::start(buffer_of(impl));
  } else if (is_written) {
    // A new node, so that nothing that was learnt about the old one is taken to hold.
    const Value& old = cell_of(impl).value();
    cell_of(impl).write(input(old.dtype(), old.shape(), old->buffer.share()));
  }
  return storage_over(arrival->add(transfer, bytes), size);
}

// An execution may land an arrival that was to be joined, and a wait lets other threads write.
void LentMemory::compute(const Transfer* transfer, std::string_view cause) const {
  const auto unready = [&] {
    SmallVector<const c10::StorageImpl*> storages;
    for (const Loan& loan : loans_) {
      const c10::StorageImpl* storage = loan.storage.unsafeGetStorageImpl();
      if (!has_landed(cell_of(*storage).value()) && !loan.arrival_to_join(transfer)) {
        storages.push_back(storage);
      }
    }
    return storages;
  };
  compute_storages(unready(), cause);
  release_pinned_memory();
  while (!unready().empty()) compute_storages(unready(), cause);
}

HostTensors LentMemory::lend(const std::shared_ptr<Transfer>& transfer,
                             std::string_view cause) const {
  std::vector<c10::Storage> on_host;
  with_graph([&] {
    compute(transfer.get(), cause);
    for (const Loan& loan : loans_) on_host.push_back(loan.lend(transfer));
  });
  HostTensors tensors;
  for (size_t i = 0; i < loans_.size(); ++i) tensors.pair(loans_[i].storage, on_host[i]);
  return tensors;
}

}  // namespace bellows
