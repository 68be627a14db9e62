#include "bellows/torch/device/thread_pool.h"

#include <ATen/Parallel.h>
#include <pthread.h>
#include <torch/csrc/stable/c/shim.h>

#include <atomic>

namespace bellows {
namespace {

// OpenMP's threads do not survive a fork, and waiting for them would hang.
bool is_forked_child = false;
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

std::atomic<int64_t> regions = 0;

class TorchThreadPool final : public ThreadPool {
 public:
  int size() const override { return is_forked_child ? 1 : at::get_num_threads(); }

  void run(int tasks, FunctionRef<void(int)> task) override {
    const auto run_range = [](int64_t begin, int64_t end, void* context) {
      for (int64_t i = begin; i < end; ++i)
        (*static_cast<FunctionRef<void(int)>*>(context))(static_cast<int>(i));
    };
    if (is_forked_child) return run_range(0, tasks, &task);
    regions.fetch_add(1, std::memory_order_relaxed);
    torch_parallel_for(0, tasks, 1, run_range, &task);
  }
};

}  // namespace

int64_t parallel_regions() { return regions; }

ThreadPool& torch_thread_pool() {
  static auto* pool = new TorchThreadPool();
  return *pool;
}

}  // namespace bellows
