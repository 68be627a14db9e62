#pragma once

#include <chrono>
#include <utility>

namespace bellows {

/// A back end holds one while it plans or compiles, so that this is not taken for running.
class Preparation {
 public:
  Preparation() = default;
  Preparation(const Preparation&) = delete;
  Preparation& operator=(const Preparation&) = delete;
  ~Preparation() { total_ += std::chrono::steady_clock::now() - start_; }

  /// The time that this thread has spent so since the last call.
  static std::chrono::duration<double> take_total() { return std::exchange(total_, {}); }

 private:
  static inline thread_local std::chrono::duration<double> total_{};
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace bellows
