#include "bellows/torch/tensor/thread_state.h"

#include <c10/core/AutogradState.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <atomic>

#include "bellows/runtime/runtime.h"

namespace bellows {
namespace {

std::atomic<int64_t> living_counts{0};
std::atomic<bool> has_run_operator{false};

}  // namespace

void prepare_thread() {
  has_run_operator.store(true, std::memory_order_relaxed);
  // The device has no thread for backward (python/backward.h), and C++ can start one unseen.
  // PyTorch restores this switch at times, so it is set anew.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  prepare_thread_for_counts();
  if (runtime().options.check) c10::impl::tls_set_dispatch_key_included(kAliasCheckKey, true);
}

bool is_device_used() { return has_run_operator.load(std::memory_order_relaxed); }

void prepare_thread_for_counts() {
  c10::impl::tls_set_dispatch_key_included(kCountKey,
                                           living_counts.load(std::memory_order_relaxed) > 0);
}

CountLifetime::CountLifetime() {
  living_counts.fetch_add(1, std::memory_order_relaxed);
  prepare_thread_for_counts();
}

CountLifetime::~CountLifetime() {
  if (living_counts.fetch_sub(1, std::memory_order_relaxed) == 1) prepare_thread_for_counts();
}

bool is_jit_tracing() {
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  return (keys.included_ - keys.excluded_).has(c10::DispatchKey::Tracer);
}

}  // namespace bellows
