#pragma once

#include <pthread.h>

#include <mutex>

namespace bellows {

// Priorities for `gnu::constructor`. `fork` takes the locks in reverse order of registration, so
// one that is taken while another is held must register first. Both precede ordinary initializers.
inline constexpr int kInnerLock = 101;
inline constexpr int kOuterLock = 102;

/// Makes `fork` wait for the mutex, so that the child finds it free and its data whole. Call once.
template <std::mutex& Mutex>
void hold_across_fork() {
  pthread_atfork([] { Mutex.lock(); }, [] { Mutex.unlock(); }, [] { Mutex.unlock(); });
}

}  // namespace bellows
