#include "bellows/torch/device/pinned_memory.h"

#include <c10/core/impl/alloc_cpu.h>

#include <mutex>
#include <set>

#include "bellows/support/fork.h"

namespace bellows {
namespace {

// A DataLoader forks its workers while another's thread pins a batch.
std::mutex pinned_mutex;
[[gnu::constructor(kInnerLock)]] void guard_pinned() { hold_across_fork<pinned_mutex>(); }

// Copies to the device are made at once, so pinned memory is ordinary memory under that name.
class PinnedAllocator final : public at::HostAllocator {
 public:
  static PinnedAllocator& instance() {
    static auto* allocator = new PinnedAllocator();
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    const std::lock_guard lock(pinned_mutex);
    if (data) pointers_.insert(data);
    return {data, data, release, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t count) const override {
    default_copy_data(to, from, count);
  }

  // Nothing is cached, and no copy outlasts its call.
  bool record_event(void* data, void* /*context*/, c10::Stream /*stream*/) override {
    return owns(data);
  }
  void empty_cache() override {}
  at::HostStats get_stats() override { return {}; }
  void reset_accumulated_stats() override {}
  void reset_peak_stats() override {}

  bool owns(const void* data) {
    const std::lock_guard lock(pinned_mutex);
    return pointers_.contains(data);
  }

 private:
  static void release(void* data) {
    const std::lock_guard lock(pinned_mutex);
    instance().pointers_.erase(data);
    c10::free_cpu(data);
  }

  std::set<const void*> pointers_;
};

}  // namespace

at::HostAllocator* pinned_allocator() { return &PinnedAllocator::instance(); }

bool is_pinned(const void* data) { return PinnedAllocator::instance().owns(data); }

}  // namespace bellows
