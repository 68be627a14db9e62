#include "bellows/torch/tensor/storage.h"

#include <c10/core/CachingDeviceAllocator.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <unordered_set>

#include "bellows/ir/graph/expression.h"
#include "bellows/runtime/buffer.h"
#include "bellows/runtime/execution/arrival.h"
#include "bellows/runtime/execution/execute.h"
#include "bellows/runtime/execution/step_boundary.h"
#include "bellows/runtime/hardware.h"
#include "bellows/runtime/recording/dynamic_sizes.h"
#include "bellows/runtime/runtime.h"
#include "bellows/support/memory/statistics.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/sym_nodes.h"
#include "bellows/torch/tensor/tensor_trace.h"

namespace bellows {
namespace {

std::unordered_set<c10::StorageImpl*>& unsized_storages() {
  static auto* storages = new std::unordered_set<c10::StorageImpl*>();
  return *storages;
}

/// A storage that is made with a symbolic size, and gets the value once that is known.
class UnsizedStorage final : public c10::StorageImpl {
 public:
  UnsizedStorage(c10::SymInt bytes, c10::DataPtr pointer)
      : StorageImpl(use_byte_size_t(), std::move(bytes), std::move(pointer), device_allocator(),
                    true) {
    unsized_storages().insert(this);
  }

  // The pointer's deleter would be too late: the base frees its size first, while another thread's
  // execution may be reading it.
  ~UnsizedStorage() override {
    const GraphLock lock;
    unsized_storages().erase(this);
  }
};

void delete_cell(void* context) { delete static_cast<Cell*>(context); }

// Ranges do not overlap, since serializers find shared tensors by comparing them. No processor maps
// these addresses, so code that mistakes one for memory fails at once.
c10::DataPtr new_pointer(int64_t bytes) {
  constexpr uint64_t kFirst = uint64_t{1} << 61;
  constexpr int64_t kLongest = int64_t{1} << 38;
  static std::atomic<uint64_t> used{0};
  const uint64_t offset = used.fetch_add((std::min(bytes, kLongest) / 64 + 1) * 64);
  auto* cell = new Cell(runtime().cells);
  if (TensorTrace* trace = TensorTrace::active()) trace->note_new(*cell);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return {reinterpret_cast<void*>(kFirst + offset % kFirst), cell, delete_cell, the_device()};
}

c10::CachingAllocator::Stat to_stat(const Tally& tally) {
  return {.current = tally.current,
          .peak = tally.peak,
          .allocated = tally.added,
          .freed = tally.removed};
}

void change_device_tallies(FunctionRef<void(Tally&)> change) {
  with_graph([&] {
    if (DeviceMemory* memory = current_device_memory()) {
      change(memory->allocated_bytes);
      change(memory->reserved_bytes);
    }
  });
}

class Allocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    with_graph([&] { check_allocatable(static_cast<int64_t>(bytes)); });
    return new_pointer(static_cast<int64_t>(bytes));
  }
  void copy_data(void* /*to*/, const void* /*from*/, size_t /*count*/) const override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "storages on this device are not copied through pointers");
  }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override { release_unused_memory(); }
  void recordStream(const c10::DataPtr& /*pointer*/, c10::Stream /*stream*/) override {}
  void resetAccumulatedStats(c10::DeviceIndex /*device*/) override {
    reset_accumulated_memory();
    change_device_tallies([](Tally& tally) { tally.added = tally.removed = 0; });
  }
  void resetPeakStats(c10::DeviceIndex /*device*/) override {
    reset_peak_memory();
    change_device_tallies([](Tally& tally) { tally.peak = tally.current; });
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex /*device*/) override {
    MemoryStatistics own = memory_statistics();
    with_graph([&] {
      const DeviceMemory* memory = current_device_memory();
      if (memory != nullptr) own = {own.blocks, memory->allocated_bytes, memory->reserved_bytes};
    });
    c10::CachingDeviceAllocator::DeviceStats stats;
    // Element 0 is the total over CUDA's pools. No block waits for a stream, and none is rounded.
    stats.allocation[0] = stats.active[0] = to_stat(own.blocks);
    stats.allocated_bytes[0] = stats.active_bytes[0] = stats.requested_bytes[0] =
        to_stat(own.allocated_bytes);
    stats.reserved_bytes[0] = to_stat(own.reserved_bytes);
    return stats;
  }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex /*device*/) override {
    const Hardware hardware = with_graph(current_hardware);
    return {hardware.free_bytes, hardware.total_bytes};
  }
};

Memory copy_of(const void* data, int64_t kept, int64_t bytes) {
  Memory copy = allocate(bytes);
  if (kept > 0) std::memcpy(copy.get(), data, kept);
  std::memset(static_cast<char*>(copy.get()) + kept, 0, bytes - kept);
  return copy;
}

}  // namespace

c10::Allocator* device_allocator() {
  static auto* allocator = new Allocator();
  return allocator;
}

c10::Storage new_storage(const Size& bytes) {
  const auto known = bytes.known();
  note_storage(known ? Size(*known) : bytes);
  if (!known) {
    return {
        c10::make_intrusive<UnsizedStorage>(to_sym_int(bytes), new_pointer(bytes.range().high))};
  }
  check_allocatable(*known);
  return {c10::make_intrusive<c10::StorageImpl>(c10::StorageImpl::use_byte_size_t(), *known,
                                                new_pointer(*known), device_allocator(), true)};
}

Cell& cell_of(const c10::StorageImpl& storage) {
  Cell& cell = untraced_cell_of(storage);
  if (TensorTrace* trace = TensorTrace::active()) trace->meet(storage, cell);
  return cell;
}

Cell& untraced_cell_of(const c10::StorageImpl& storage) {
  const c10::DataPtr& pointer = storage.data_ptr();
  if (pointer.get_deleter() != delete_cell) {
    fail(ErrorKind::Unsupported, "a tensor on this device cannot be made from foreign memory");
  }
  return *static_cast<Cell*>(pointer.get_context());
}

Size bytes_of(const c10::StorageImpl& storage) {
  const TensorTrace* trace = TensorTrace::active();
  const Size* given = trace ? trace->bytes_of(storage) : nullptr;
  return given ? *given : to_size(storage.sym_nbytes());
}

Value input_from(Memory memory, DType dtype, ArrayRef<Size> shape) {
  return input(dtype, shape, make_buffer(std::move(memory)));
}

Value contents_of(const c10::StorageImpl& storage, DType dtype) {
  Cell& cell = untraced_cell_of(storage);
  if (TensorTrace* trace = TensorTrace::active()) trace->meet(storage, cell, dtype);
  const Value& value = cell.value();
  if (!value) return zeros({floor_div(bytes_of(storage), byte_size(dtype))}, dtype);
  if (value->error) throw Error(*value->error);
  if (value.dtype() == dtype) return value;
  const bool has_bool = dtype == DType::Bool || value.dtype() == DType::Bool;
  if (byte_size(value.dtype()) == byte_size(dtype) && !has_bool) return bitcast(value, dtype);
  compute_storages({&storage}, "a tensor was viewed as a dtype of another size");
  const int64_t elements = force(bytes_of(storage)) / byte_size(dtype);
  return input(dtype, {elements}, buffer_of(storage).share());
}

void reinterpret(const c10::StorageImpl& storage, DType dtype) {
  const int64_t bytes = force(bytes_of(storage));
  if (bytes % byte_size(dtype) != 0) dtype = DType::U8;
  Cell& cell = untraced_cell_of(storage);
  BufferRef buffer =
      cell.value() ? cell.value()->buffer.share() : make_buffer(copy_of(nullptr, 0, bytes));
  cell.write(input(dtype, {bytes / byte_size(dtype)}, std::move(buffer)));
}

void resize_storage(c10::StorageImpl& storage, int64_t bytes) {
  check_allocatable(bytes);
  if (TensorTrace* trace = TensorTrace::active();
      trace && trace->source_of(cell_of(storage)) >= 0) {
    trace->abandon("it resizes a tensor that it was given");
  }
  const int64_t before = force(bytes_of(storage));
  if (bytes > before) release_pinned_memory();
  Cell& cell = cell_of(storage);
  Value resized;
  if (cell.value() && before > 0 && bytes > 0) {
    compute_storages({&storage}, "a storage was resized");
    resized = input_from(copy_of(buffer_of(storage)->data(), std::min(before, bytes), bytes),
                         DType::U8, {bytes});
  }
  storage.set_data_ptr_noswap(new_pointer(bytes));
  storage.set_nbytes(static_cast<size_t>(bytes));
  if (resized) cell_of(storage).write(resized);
}

void compute_storages(ArrayRef<const c10::StorageImpl*> storages, std::string_view cause) {
  SmallVector<Value> values;
  for (const c10::StorageImpl* storage : storages) {
    Cell& cell = cell_of(*storage);
    if (!cell.value()) {
      const int64_t bytes = force(bytes_of(*storage));
      cell.write(input_from(copy_of(nullptr, 0, bytes), DType::U8, {bytes}));
    }
    values.push_back(cell.value());
  }
  compute(values, cause);
  raise_refuted_assertion(cause);
  // Another thread may have written one while this one waited for a collective.
  const auto is_ready = [](const auto* storage) { return has_landed(cell_of(*storage).value()); };
  if (!std::ranges::all_of(storages, is_ready)) compute_storages(storages, cause);
}

const BufferRef& buffer_of(const c10::StorageImpl& storage) {
  return cell_of(storage).value()->buffer;
}

void make_private(const c10::StorageImpl& storage) {
  const int64_t bytes = force(bytes_of(storage));
  Cell& cell = cell_of(storage);
  const Value& value = cell.value();
  const void* data = value->buffer->data();
  // The one claim is the cell's.
  const bool is_private = value->claims() == 1 && value->buffer.is_sole_owner();
  Memory memory =
      is_private ? std::move(resident(value->buffer).host) : copy_of(data, bytes, bytes);
  // A new node, so that nothing that was learnt about the old one is taken to hold.
  cell.write(input_from(std::move(memory), value.dtype(), value.shape()));
}

void publish_storage_sizes() {
  std::erase_if(unsized_storages(), [](c10::StorageImpl* storage) {
    const Size size = bytes_of(*storage);
    const auto is_withheld = [&](const Trace* trace) { return trace->formulas().has_given(size); };
    if (std::ranges::any_of(Trace::all_active(), is_withheld)) return false;
    const auto bytes = size.known();
    if (bytes) storage->set_nbytes(static_cast<size_t>(*bytes));
    return bytes.has_value();
  });
}

}  // namespace bellows
