#include "bellows/support/memory/memory.h"

#include <llvm/Support/Compiler.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ctime>
#include <iomanip>
#include <mutex>

#include "bellows/support/error.h"
#include "bellows/support/fork.h"
#include "bellows/support/memory/arena.h"
#include "bellows/support/memory/disposable.h"
#include "bellows/support/memory/memory_limit.h"
#include "bellows/support/memory/statistics.h"

namespace bellows {
namespace {

constexpr int64_t kMiB = int64_t{1} << 20;
// Smaller blocks live apart, so that a kept scalar cannot split the room for an activation.
constexpr int64_t kLargeBlock = int64_t{64} << 10;
constexpr time_t kSecondsUntilStale = 10;

// The sanitizer finds overruns and leaks only in blocks from its own allocator.
constexpr bool kSanitized = LLVM_ADDRESS_SANITIZER_BUILD;

std::string readable(int64_t bytes) {
  return text(std::fixed, std::setprecision(2), static_cast<double>(bytes) / (1024 * kMiB), " GiB");
}

int64_t padded(int64_t bytes) {
  const int64_t lines = std::max<int64_t>((bytes + Arena::kAlignment - 1) / Arena::kAlignment, 1);
  // Neighbours that are a multiple of 4 KiB apart would compete for the same sets of each cache.
  const bool stagger = bytes >= kLargeBlock && lines % 64 == 0;
  return (lines + (stagger ? 17 : 0)) * Arena::kAlignment;
}

time_t coarse_seconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec;
}

/// A few freed blocks of each tiny size, which spares most of them the splitting and merging.
class FreeLists {
 public:
  /// Null if there is none.
  Arena::Block* take(int64_t size) {
    FreeList* list = list_for(size);
    return list && list->count > 0 ? list->blocks[--list->count] : nullptr;
  }

  /// False if there is no room.
  bool put(Arena::Block* block) {
    FreeList* list = list_for(block->size);
    if (!list || list->count == list->blocks.size()) return false;
    list->blocks[list->count++] = block;
    return true;
  }

  void empty_into(Arena& arena) {
    for (FreeList& list : free_lists_) {
      while (list.count > 0) arena.give_back(list.blocks[--list.count]);
    }
  }

 private:
  struct FreeList {
    size_t count = 0;
    std::array<Arena::Block*, 31> blocks{};
  };

  FreeList* list_for(int64_t size) {
    const size_t index = size / Arena::kAlignment - 1;
    return index < free_lists_.size() ? &free_lists_[index] : nullptr;
  }

  std::array<FreeList, 64> free_lists_;
};

/// Keeps the accounts, and decides how many idle pages are worth keeping.
class Heap {
 public:
  /// Null if the system refuses.
  Arena::Block* take(int64_t bytes) {
    check(bytes);
    Arena& arena = arena_for(bytes);
    const int64_t size = padded(bytes);
    Arena::Block* block = free_lists_.take(size);
    if (!block) block = arena.take(size);
    if (!block) return nullptr;
    count(bytes);
    // The new block's pages are still untouched, so the peak never includes what goes here.
    release(resident() - (highest_ + highest_ / 2 + 64 * kMiB));
    if (const time_t now = coarse_seconds(); now >= next_sweep_) {
      next_sweep_ = now + kSecondsUntilStale;
      small_.release_stale();
      large_.release_stale();
    }
    return block;
  }

  void give_back(Arena::Block* block, int64_t bytes) {
    if (!free_lists_.put(block)) arena_for(bytes).give_back(block);
    count(-bytes);
    // There may be no later call in which to notice that the pages are stale.
    release(small_.idle() + large_.idle() - limit_ / 4);
  }

  void count(int64_t bytes) {
    allocated_ += bytes;
    highest_ = std::max(highest_, allocated_);
    tally(bytes);
  }

  void count_on_device(int64_t bytes) {
    on_device_ += bytes;
    tally(bytes);
  }

  void release_all() {
    free_lists_.empty_into(small_);
    small_.release_all();
    large_.release_all();
    highest_ = allocated_;
  }

  void check(int64_t bytes) const {
    if (bytes < 0) {
      fail(ErrorKind::OutOfMemory, "Bellows cannot allocate ", bytes,
           " bytes: a size is negative, or too large for 64 bits");
    }
    if (bytes > limit_) {
      fail(ErrorKind::OutOfMemory, "Bellows is out of memory: tried to allocate ", bytes,
           " bytes (", readable(bytes), "), but this process can hold ", readable(limit_));
    }
  }

  [[noreturn]] void refuse(int64_t bytes) const {
    fail(ErrorKind::OutOfMemory, "Bellows is out of memory: the system refused ", bytes, " bytes (",
         readable(bytes), ") with ", readable(allocated_), " in use");
  }

  MemoryUse use() const {
    return {statistics_.allocated_bytes.current, statistics_.allocated_bytes.peak, reserved(),
            std::max<int64_t>(small_.mapped() + large_.mapped() - allocated_, 0)};
  }

  MemoryStatistics statistics() {
    tally(0);
    return statistics_;
  }

  void reset_peak() {
    for (Tally* each : tallies()) each->peak = each->current;
  }

  void reset_accumulated() {
    for (Tally* each : tallies()) each->added = each->removed = 0;
  }

 private:
  Arena& arena_for(int64_t bytes) { return bytes < kLargeBlock ? small_ : large_; }
  int64_t resident() const { return small_.resident() + large_.resident(); }
  int64_t reserved() const { return std::max(allocated_, resident()) + on_device_; }

  // Pages that have gone back to the system since the last call are noticed here too.
  void tally(int64_t bytes) {
    if (bytes != 0) statistics_.blocks.change(bytes > 0 ? 1 : -1);
    statistics_.allocated_bytes.change(bytes);
    statistics_.reserved_bytes.change(reserved() - statistics_.reserved_bytes.current);
  }

  std::array<Tally*, 3> tallies() {
    tally(0);
    return {&statistics_.blocks, &statistics_.allocated_bytes, &statistics_.reserved_bytes};
  }

  void release(int64_t bytes) {
    if (bytes <= 0) return;
    const int64_t beyond_large = bytes - large_.idle();
    large_.release(bytes);
    if (beyond_large > 0) small_.release(beyond_large);
  }

  const int64_t limit_ = memory_limit();
  FreeLists free_lists_;
  Arena small_{64 * kMiB};
  Arena large_{1024 * kMiB};
  int64_t allocated_ = 0;
  int64_t on_device_ = 0;
  MemoryStatistics statistics_;
  int64_t highest_ = 0;  // As the peak, but resetting a statistic must not cost page faults.
  time_t next_sweep_ = 0;
};

constinit std::mutex heap_mutex;

[[gnu::constructor(kInnerLock)]] void guard_heap() { hold_across_fork<heap_mutex>(); }

/// The heap, locked until the end of the expression.
class LockedHeap {
 public:
  Heap* operator->() const {
    static auto* const heap = new Heap;  // Never destroyed: tensors may be released during exit.
    return heap;
  }

 private:
  std::lock_guard<std::mutex> lock_{heap_mutex};
};

Memory allocate_sanitized(int64_t bytes) {
  check_allocatable(bytes);
  void* address = nullptr;
  if (posix_memalign(&address, Arena::kAlignment, bytes) != 0) LockedHeap()->refuse(bytes);
  LockedHeap()->count(bytes);
  return {address, [bytes](void* block) {
            std::free(block);
            LockedHeap()->count(-bytes);
          }};
}

}  // namespace

Memory allocate(int64_t bytes) {
  if (kSanitized) return allocate_sanitized(bytes);
  Arena::Block* block = LockedHeap()->take(bytes);
  if (!block) {
    release_unused_memory();
    block = LockedHeap()->take(bytes);
  }
  if (!block) LockedHeap()->refuse(bytes);
  return {block->address, [block, bytes](void*) { LockedHeap()->give_back(block, bytes); }};
}

void check_allocatable(int64_t bytes) { LockedHeap()->check(bytes); }

void count_device_memory(int64_t bytes) { LockedHeap()->count_on_device(bytes); }

MemoryUse memory_use() { return LockedHeap()->use(); }

void reset_peak_memory() { LockedHeap()->reset_peak(); }

MemoryStatistics memory_statistics() { return LockedHeap()->statistics(); }

void reset_accumulated_memory() { LockedHeap()->reset_accumulated(); }

void release_unused_memory() {
  release_disposable_memory();
  LockedHeap()->release_all();
}

}  // namespace bellows
