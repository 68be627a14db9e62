#include "bellows/torch/device/pinned_memory.h"

#include <c10/core/impl/alloc_cpu.h>

#include <mutex>
#include <set>

namespace bellows {
namespace {

// Copies to the device are made at once, so pinned memory is ordinary memory under that name.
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

}  // namespace

c10::Allocator* pinned_allocator() { return &PinnedAllocator::instance(); }

bool is_pinned(const void* data) { return PinnedAllocator::instance().owns(data); }

}  // namespace bellows
