#include "bellows/ir/graph/graph_lock.h"

#include <pthread.h>

#include <mutex>
#include <utility>

#include "bellows/ir/graph/graph_unlock.h"

namespace bellows {
namespace {

std::mutex graph_mutex;

struct UnlocatedSite {
  std::shared_ptr<Site> site;
  std::shared_ptr<Locator> locator;
};

// Trivially destructible, since tensors may be freed after a thread's destructors have run.
struct ThreadState {
  int depth;
  UnlocatedSite* unlocated;
};
thread_local ThreadState state{0, nullptr};

// A forked child must not inherit the lock from a thread that it does not have.
void lock_for_fork() {
  if (state.depth++ == 0) graph_mutex.lock();
}
void unlock_after_fork() {
  if (--state.depth == 0) graph_mutex.unlock();
}
[[maybe_unused]] const int fork_handlers =
    pthread_atfork(lock_for_fork, unlock_after_fork, unlock_after_fork);

}  // namespace

GraphLock::GraphLock() {
  if (state.depth++ == 0) graph_mutex.lock();
}

GraphLock::~GraphLock() {
  if (--state.depth > 0) return;
  graph_mutex.unlock();
  if (!state.unlocated) return;
  const std::unique_ptr<UnlocatedSite> unlocated(std::exchange(state.unlocated, nullptr));

  std::string location = unlocated->locator->users_line();
  const std::lock_guard lock(graph_mutex);
  unlocated->site->location = std::move(location);
}

GraphUnlock::GraphUnlock() : depth_(std::exchange(state.depth, 0)) {
  if (depth_ > 0) graph_mutex.unlock();
}

GraphUnlock::~GraphUnlock() {
  if (depth_ > 0) graph_mutex.lock();
  state.depth = depth_;
}

std::shared_ptr<Site> current_site(const std::shared_ptr<Locator>& locator) {
  if (!state.unlocated) state.unlocated = new UnlocatedSite{std::make_shared<Site>(), locator};
  return state.unlocated->site;
}

}  // namespace bellows
