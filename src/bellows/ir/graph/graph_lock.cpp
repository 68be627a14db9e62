#include "bellows/ir/graph/graph_lock.h"

#include <pthread.h>

#include <mutex>
#include <utility>

namespace bellows {
namespace {

std::mutex graph_mutex;
std::string (*locator)() = nullptr;

// Trivially destructible, since tensors may be freed after a thread's destructors have run.
struct ThreadState {
  int depth;
  std::shared_ptr<Site>* unlocated;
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
  const std::unique_ptr<std::shared_ptr<Site>> site(std::exchange(state.unlocated, nullptr));
  if (!locator) return;
  std::string location = locator();
  const std::lock_guard lock(graph_mutex);
  (*site)->location = std::move(location);
}

std::shared_ptr<Site> current_site() {
  if (!state.unlocated) state.unlocated = new std::shared_ptr<Site>(std::make_shared<Site>());
  return *state.unlocated;
}

void set_locator(std::string (*locate)()) { locator = locate; }

}  // namespace bellows
