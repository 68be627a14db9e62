#include "bellows/support/threads.h"

#include <exception>
#include <mutex>

namespace bellows {
namespace {
ThreadPool* current_pool = nullptr;
}

void set_thread_pool(ThreadPool* pool) { current_pool = pool; }

int thread_count() { return current_pool ? current_pool->size() : 1; }

void run_tasks(int tasks, FunctionRef<void(int)> task) {
  if (tasks <= 1 || !current_pool) {
    for (int i = 0; i < tasks; ++i) task(i);
    return;
  }
  std::exception_ptr failure;
  std::mutex failure_mutex;
  current_pool->run(tasks, [&](int i) {
    try {
      task(i);
    } catch (...) {
      const std::lock_guard lock(failure_mutex);
      if (!failure) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace bellows
