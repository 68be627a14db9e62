#pragma once

#include "bellows/support/containers.h"

namespace bellows {

/// The host's threads. PyTorch's pool stands behind this, since a second pool would spin against
/// it.
class ThreadPool {
 public:
  virtual ~ThreadPool() = default;
  virtual int size() const = 0;
  virtual void run(int tasks, FunctionRef<void(int)> task) = 0;
};

/// The pool must outlive all use. Without one, tasks run in turn on the calling thread.
void set_thread_pool(ThreadPool* pool);

int thread_count();

/// Calls `task(0)` to `task(tasks - 1)`, in any order and perhaps at once. Rethrows the first
/// exception after all have ended.
void run_tasks(int tasks, FunctionRef<void(int)> task);

}  // namespace bellows
