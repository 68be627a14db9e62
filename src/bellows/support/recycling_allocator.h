#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

#include "bellows/support/prefetch.h"

namespace bellows {

/// For `std::allocate_shared`. A step frees thousands of objects and the next makes them again,
/// which malloc does several times more slowly than a list. Blocks are taken only under the graph's
/// lock, and may be given back from any thread.
template <typename T>
class RecyclingAllocator {
 public:
  using value_type = T;

  RecyclingAllocator() = default;
  template <typename Other>
  explicit RecyclingAllocator(const RecyclingAllocator<Other>& /*other*/) {}
  bool operator==(const RecyclingAllocator&) const = default;

  T* allocate(size_t count) {
    if (!ready) ready = returned.exchange(nullptr, std::memory_order_acquire);
    if (!ready) return std::allocator<T>().allocate(count);
    Block* const block = std::exchange(ready, ready->next);
    if (ready) prefetch(reinterpret_cast<T*>(ready));
    return reinterpret_cast<T*>(block);
  }

  void deallocate(T* object, size_t count) {
    if (!kRecycles) return std::allocator<T>().deallocate(object, count);
    auto* block = reinterpret_cast<Block*>(object);
    block->next = returned.load(std::memory_order_relaxed);
    while (!returned.compare_exchange_weak(block->next, block, std::memory_order_release)) {
    }
  }

 private:
  struct Block {
    Block* next;
  };

#ifdef __SANITIZE_ADDRESS__
  static constexpr bool kRecycles = false;
#else
  static constexpr bool kRecycles = true;
#endif

  static inline Block* ready = nullptr;
  static inline std::atomic<Block*> returned{nullptr};
};

}  // namespace bellows
