#include "bellows/support/threads.h"

#include <exception>
#include <mutex>
#include <utility>

namespace bellows {
namespace {
thread_local ThreadPool* current_pool = nullptr;
}

UsingThreads::UsingThreads(ThreadPool* pool) : outer_(std::exchange(current_pool, pool)) {}

UsingThreads::~UsingThreads() { current_pool = outer_; }

int thread_count() { return current_pool ? current_pool->size() : 1; }

void run_tasks(int tasks, FunctionRef<void(int)> task) {
  if (tasks <= 1 || !current_pool) {
    for (int i = 0; i < tasks; ++i) task(i);
    return;
  }
  std::exception_ptr failure;
  std::mutex failure_mutex;
  ThreadPool* const pool = current_pool;
  pool->run(tasks, [&](int i) {
    const UsingThreads threads(pool);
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
