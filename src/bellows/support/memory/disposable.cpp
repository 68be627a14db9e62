#include "bellows/support/memory/disposable.h"

#include <mutex>
#include <unordered_map>
#include <utility>

#include "bellows/support/fork.h"
#include "bellows/support/memory/headroom.h"
#include "bellows/support/memory/memory_limit.h"

namespace bellows {
namespace {

struct Block {
  std::shared_ptr<void> memory;
  int64_t bytes = 0;
};

struct Registry {
  std::unordered_map<const Disposable*, Block> blocks;
  int64_t bytes = 0;
};

// No block is allocated or freed under this lock, so it never waits for the heap's.
constinit std::mutex registry_mutex;

[[gnu::constructor(kInnerLock)]] void guard_registry() { hold_across_fork<registry_mutex>(); }

Registry& registry() {
  static auto* const instance = new Registry;  // Never destroyed: buffers may go during exit.
  return *instance;
}

bool has_room_for(int64_t bytes) {
  static const int64_t limit = memory_limit();
  {
    const std::lock_guard lock(registry_mutex);
    if (registry().bytes + bytes > limit / 8) return false;
  }
  return memory_headroom() - bytes > limit / 2;
}

}  // namespace

std::shared_ptr<void> Disposable::lock() const {
  const std::lock_guard lock(registry_mutex);
  const auto found = registry().blocks.find(this);
  return found == registry().blocks.end() ? nullptr : found->second.memory;
}

std::shared_ptr<void> Disposable::try_allocate(int64_t bytes) {
  reset();
  if (!has_room_for(bytes)) return nullptr;
  std::shared_ptr<void> memory = allocate(bytes);
  const std::lock_guard lock(registry_mutex);
  registry().blocks[this] = {memory, bytes};
  registry().bytes += bytes;
  return memory;
}

void Disposable::reset() {
  Block released;
  const std::lock_guard lock(registry_mutex);
  if (auto entry = registry().blocks.extract(this)) released = std::move(entry.mapped());
  registry().bytes -= released.bytes;
}

void release_disposable_memory() {
  Registry released;
  const std::lock_guard lock(registry_mutex);
  std::swap(released, registry());
}

}  // namespace bellows
