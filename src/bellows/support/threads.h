#pragma once

#include <algorithm>
#include <cstdint>

#include "bellows/support/containers.h"

namespace bellows {

/// The host's threads. PyTorch's pool stands behind this: a second would spin against it.
class ThreadPool {
 public:
  virtual ~ThreadPool() = default;
  virtual int size() const = 0;
  virtual void run(int tasks, FunctionRef<void(int)> task) = 0;
};

/// While this lives, the calling thread and the tasks that it starts use `pool`. Without a pool,
/// tasks run in turn on the calling thread.
class UsingThreads {
 public:
  explicit UsingThreads(ThreadPool* pool);
  UsingThreads(const UsingThreads&) = delete;
  UsingThreads& operator=(const UsingThreads&) = delete;
  ~UsingThreads();

 private:
  ThreadPool* outer_;
};

int thread_count();

/// Calls `task(0)` to `task(tasks - 1)`, in any order and perhaps at once. Rethrows the first
/// exception after all have ended.
void run_tasks(int tasks, FunctionRef<void(int)> task);

/// Calls `visit(0)` to `visit(count - 1)`. Each of at most `threads` takes an equal range.
template <typename Visit>
void share_out(int threads, int64_t count, Visit visit) {
  const auto used = static_cast<int>(std::min<int64_t>(threads, count));
  run_tasks(used, [&](int thread) {
    for (int64_t i = count * thread / used; i < count * (thread + 1) / used; ++i) visit(i);
  });
}

}  // namespace bellows
