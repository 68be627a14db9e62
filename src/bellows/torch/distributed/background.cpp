#include "bellows/torch/distributed/background.h"

#include <ATen/ThreadLocalState.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

namespace bellows {
namespace {

struct Job {
  std::function<void()> wait;
  std::function<void()> finish;
  at::ThreadLocalState modes;
};

/// Counts the threads that may be in Python.
class Gate {
 public:
  bool enter() {
    const std::lock_guard lock(mutex_);
    if (!is_closed_) ++inside_;
    return !is_closed_;
  }

  void leave() {
    const std::lock_guard lock(mutex_);
    if (--inside_ == 0) emptied_.notify_all();
  }

  bool is_closed() {
    const std::lock_guard lock(mutex_);
    return is_closed_;
  }

  void close() {
    std::unique_lock lock(mutex_);
    emptied_.wait(lock, [&] { return inside_ == 0; });
    is_closed_ = true;
  }

 private:
  std::mutex mutex_;
  std::condition_variable emptied_;
  int inside_ = 0;
  bool is_closed_ = false;
};

Gate& gate() {
  static auto* gate = new Gate();
  return *gate;
}

void run_job(std::unique_ptr<Job> job) {
  {
    const at::ThreadLocalStateGuard modes(job->modes);
    job->wait();
    // Not even a destructor may run any more.
    while (!gate().enter()) std::this_thread::sleep_for(std::chrono::hours(1));
    job->finish();
  }
  job.reset();
  gate().leave();
}

}  // namespace

void run_in_background(std::function<void()> wait, std::function<void()> finish) {
  if (gate().is_closed()) {
    wait();
    finish();
    return;
  }
  std::thread(run_job, std::make_unique<Job>(std::move(wait), std::move(finish))).detach();
}

void end_background_work() { gate().close(); }

}  // namespace bellows
