#include "bellows/torch/device/device.h"

#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/AutogradState.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>

#include <chrono>
#include <cstring>
#include <mutex>
#include <set>

#include "bellows/ir/random.h"
#include "bellows/runtime/backend.h"
#include "bellows/runtime/execution/step_boundary.h"
#include "bellows/torch/dispatch/alias_check.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/storage.h"

namespace bellows {
namespace {

// A seed and the number of draws since. Each draw seeds one operator.
class Generator final : public c10::GeneratorImpl {
 public:
  Generator() : GeneratorImpl(the_device(), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  uint64_t draw() const { return random_bits(random_bits(state_.seed, 1), ++state_.draws); }

  void set_current_seed(uint64_t seed) override { state_ = {seed, 0}; }
  uint64_t current_seed() const override { return state_.seed; }
  void set_offset(uint64_t offset) override { state_.draws = offset; }
  uint64_t get_offset() const override { return state_.draws; }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return state_.seed;
  }

  void set_state(const c10::TensorImpl& state) override {
    at::detail::check_rng_state(state);
    TORCH_CHECK(state.numel() == sizeof(State), "the generator's state has ", sizeof(State),
                " bytes, not ", state.numel());
    std::memcpy(&state_, state.data(), sizeof(State));
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase state = at::detail::empty_cpu({sizeof(State)}, c10::kByte);
    std::memcpy(state.mutable_data_ptr(), &state_, sizeof(State));
    return state.getIntrusivePtr();
  }

 private:
  struct State {
    uint64_t seed;
    uint64_t draws;
  };

  Generator* clone_impl() const override {
    auto* copy = new Generator();
    copy->state_ = state_;
    return copy;
  }

  mutable State state_{c10::default_rng_seed_val, 0};
};

// Copies to the device are made at once, so pinned memory is ordinary memory that says it is
// pinned.
class PinnedAllocator final : public c10::Allocator {
 public:
  static PinnedAllocator& instance() {
    static auto* allocator = new PinnedAllocator();
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    const std::lock_guard lock(mutex_);
    if (data) pointers_.insert(data);
    return {data, data, release, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t count) const override {
    default_copy_data(to, from, count);
  }

  bool owns(const void* data) {
    const std::lock_guard lock(mutex_);
    return pointers_.contains(data);
  }

 private:
  static void release(void* data) {
    const std::lock_guard lock(instance().mutex_);
    instance().pointers_.erase(data);
    c10::free_cpu(data);
  }

  std::mutex mutex_;
  std::set<const void*> pointers_;
};

void synchronize() {
  with_graph([] {
    end_step("the device was synchronized");
    wait_for_backend();
  });
}

// One device with one stream. An event is the time at which it was recorded.
class Guard final : public c10::impl::NoOpDeviceGuardImpl<kDeviceType> {
 public:
  using Clock = std::chrono::steady_clock;

  c10::Device getDevice() const override { return the_device(); }
  c10::Device exchangeDevice(c10::Device device) const override {
    setDevice(device);
    return the_device();
  }
  void setDevice(c10::Device device) const override {
    TORCH_CHECK(device.index() <= 0, "there is no device ", device, ", only ", the_device());
  }
  c10::Stream getStream(c10::Device /*device*/) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, the_device());
  }
  c10::Stream getDefaultStream(c10::Device device) const override { return getStream(device); }
  c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    return getStream(device);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*urgent*/) const override {
    return getStream(device);
  }
  c10::Stream exchangeStream(c10::Stream /*stream*/) const noexcept override {
    return getStream(the_device());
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
    return at::make_generator<Generator>();
  }

  bool isPinnedPtr(const void* data) const override {
    return PinnedAllocator::instance().owns(data);
  }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &PinnedAllocator::instance(); }

  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    with_graph(
        [&] { resize_storage(*storage.unsafeGetStorageImpl(), static_cast<int64_t>(bytes)); });
  }
};

}  // namespace

void register_device() {
  c10::impl::registerDeviceGuard(kDeviceType, new Guard());
  at::RegisterPrivateUse1HooksInterface(new Hooks());
  c10::SetAllocator(kDeviceType, device_allocator());
}

void prepare_thread() {
  // Backward on a thread of the device's would have no Python frames to blame, would hang after a
  // fork, and would cost a tiny step a fifth of its time. Guards restore this switch, so it is set
  // anew.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  watch_aliases_on_this_thread();
}

const at::Generator& default_generator() {
  static const auto* generator = new at::Generator(at::make_generator<Generator>());
  return *generator;
}

uint64_t draw_seed(const c10::GeneratorImpl* generator) {
  return static_cast<const Generator*>(generator ? generator
                                                 : default_generator().unsafeGetGeneratorImpl())
      ->draw();
}

}  // namespace bellows
