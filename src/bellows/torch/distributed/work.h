#pragma once

#include <condition_variable>
#include <mutex>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "bellows/runtime/execution/arrival.h"

// A collective that has been started. Call without the graph's lock.

namespace bellows {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;

/// Whether and how a collective has ended. The graph holds this and not the work itself, whose
/// destructor may need Python's lock.
class Completion final : public Transfer {
 public:
  explicit Completion(std::string name) : name_(std::move(name)) {}

  void end(std::exception_ptr error = nullptr);
  /// Waits for the host's work, and ends as that does.
  void end_with(c10d::Work& on_host);
  /// Null until it has ended.
  std::exception_ptr error() const;
  /// Waits, and raises the collective's own error. A timeout of 0 is none.
  void wait_and_raise(std::chrono::milliseconds timeout = kNoTimeout);

  bool has_ended() const override;
  bool is_awaited() const override;
  void wait() override;
  void wait_unlocked() override;
  std::optional<Error> failure() const override;

 private:
  const std::string name_;
  mutable std::mutex mutex_;
  std::condition_variable ended_;
  std::exception_ptr error_;
  bool has_ended_ = false;
  bool is_awaited_ = false;
  bool was_raised_ = false;
};

/// Ends `completion` when the host's work ends, and returns at once.
void follow(const WorkPtr& on_host, const std::shared_ptr<Completion>& completion);

/// What the caller gets in place of the host's work, which may be null. Its results are the
/// device's tensors.
WorkPtr device_work(WorkPtr on_host, std::shared_ptr<Completion> completion,
                    std::vector<at::Tensor> results);

}  // namespace bellows
