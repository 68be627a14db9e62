#include "bellows/torch/device/device.h"

#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <llvm/Support/SaveAndRestore.h>

#include <atomic>
#include <chrono>
#include <utility>

#include "bellows/ir/graph/builder.h"
#include "bellows/runtime/execution/step_boundary.h"
#include "bellows/runtime/runtime.h"
#include "bellows/torch/device/generator.h"
#include "bellows/torch/device/numerics.h"
#include "bellows/torch/device/pinned_memory.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/boxed.h"
#include "bellows/torch/tensor/storage.h"

namespace bellows {
namespace {

void synchronize() {
  with_graph([] {
    end_step("the device was synchronized");
    runtime().backend->wait();
  });
}

thread_local bool is_hidden = false;
thread_local c10::StreamId current_stream = 0;

c10::Stream stream_of(c10::StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, the_device(), id);
}

// A buffer lives for as long as any work needs it, so there is nothing to note.
void record_stream(const c10::OperatorHandle& /*op*/, Stack* stack) {
  const c10::Device device = stack->back().toStream().device();
  TORCH_CHECK(device.type() == kDeviceType, "expected a stream of ", the_device(), ", not of ",
              device);
  torch::jit::drop(*stack, 2);
}

// One device. Its streams are only names, since the graph orders all work by what it reads. An
// event is the time at which it was recorded, and one that is made for timing first runs the work.
class Streams final : public c10::impl::NoOpDeviceGuardImpl<kDeviceType> {
 public:
  using Clock = std::chrono::steady_clock;

  c10::DeviceIndex deviceCount() const noexcept override { return is_hidden ? 0 : 1; }
  c10::Device getDevice() const override { return the_device(); }
  c10::Device exchangeDevice(c10::Device device) const override {
    setDevice(device);
    return the_device();
  }
  void setDevice(c10::Device device) const override {
    TORCH_CHECK(device.index() <= 0, "there is no device ", device, ", only ", the_device());
  }
  c10::Stream getStream(c10::Device /*device*/) const noexcept override {
    return stream_of(current_stream);
  }
  c10::Stream getDefaultStream(c10::Device /*device*/) const override { return stream_of(0); }
  c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    setDevice(device);
    static std::atomic<c10::StreamId> last{0};
    return stream_of(++last);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*urgent*/) const override {
    return getNewStream(device, 0);
  }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override {
    return stream_of(std::exchange(current_stream, stream.id()));
  }
  c10::DeviceCapability getDeviceCapability(c10::Device /*device*/) const override {
    c10::DeviceCapability capability;
    for (int type = 0; type < c10::NumScalarTypes; ++type) {
      if (c10::isQIntType(static_cast<c10::ScalarType>(type))) {
        capability.capability_data.capability_bits &= ~(uint64_t{1} << type);
      }
    }
    return capability;
  }
  void synchronizeDevice(const c10::DeviceIndex /*index*/) const override { synchronize(); }
  void synchronizeStream(const c10::Stream& /*stream*/) const override { synchronize(); }

  void record(void** event, const c10::Stream& /*stream*/, const c10::DeviceIndex index,
              const c10::EventFlag flag) const override {
    if (flag == c10::EventFlag::BACKEND_DEFAULT) synchronize();
    destroyEvent(*event, index);
    *event = new Clock::time_point(Clock::now());
  }
  void destroyEvent(void* event, const c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<Clock::time_point*>(event);
  }
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
  bool queryEvent(void* /*event*/) const override { return true; }
  void synchronizeEvent(void* /*event*/) const override { synchronize(); }
  double elapsedTime(void* start, void* end, const c10::DeviceIndex /*index*/) const override {
    const auto elapsed =
        *static_cast<Clock::time_point*>(end) - *static_cast<Clock::time_point*>(start);
    return std::chrono::duration<double, std::milli>(elapsed).count();
  }
};

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return 1; }
  c10::DeviceIndex getCurrentDevice() const override { return 0; }
  void setCurrentDevice(c10::DeviceIndex /*index*/) const override {}
  c10::DeviceIndex exchangeDevice(c10::DeviceIndex /*index*/) const override { return 0; }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex /*index*/) const override { return 0; }
  c10::Device getDeviceFromPtr(void* /*data*/) const override { return the_device(); }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex /*index*/) const override {
    return default_generator();
  }
  at::Generator getNewGenerator(c10::DeviceIndex /*index*/) const override {
    return new_generator();
  }

  bool isPinnedPtr(const void* data) const override { return is_pinned(data); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }

  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    with_graph([&] {
      c10::StorageImpl& impl = *storage.unsafeGetStorageImpl();
      const Value& before = untraced_cell_of(impl).value();
      const bool frees = before && bytes == 0;
      const bool was_computed = frees && before->is_computed();
      resize_storage(impl, static_cast<int64_t>(bytes));
      if (frees) note_freed_storage(was_computed);
    });
  }
};

}  // namespace

void with_device_hidden(FunctionRef<void()> work) {
  const llvm::SaveAndRestore hidden(is_hidden, true);
  work();
}

void register_device() {
  take_numerics_from(current_numerics);
  c10::impl::registerDeviceGuard(kDeviceType, new Streams());
  at::RegisterPrivateUse1HooksInterface(new Hooks());
  c10::SetAllocator(kDeviceType, device_allocator());
  at::setHostAllocator(kDeviceType, pinned_allocator());
  register_kernel({"aten::record_stream", ""}, c10::DispatchKey::PrivateUse1,
                  c10::KernelFunction::makeFromBoxedFunction<record_stream>());
}

}  // namespace bellows
