#include "bellows/torch/tensor/thread_state.h"

#include <c10/core/AutogradState.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "bellows/runtime/runtime.h"

namespace bellows {

void prepare_thread() {
  // Backward on a thread of the device's would have no Python frames to blame, would hang after a
  // fork, and would cost a tiny step a fifth of its time. PyTorch restores this switch at times, so
  // it is set anew.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  if (runtime().options.check) c10::impl::tls_set_dispatch_key_included(kAliasCheckKey, true);
}

void prepare_thread_for_counts() {
  // Autograd would otherwise rebuild a written view with as_strided, which forces its sizes.
  c10::AutogradState::get_tls_state().set_view_replay_enabled(true);
  c10::impl::tls_set_dispatch_key_included(kSizeListKey, true);
}

}  // namespace bellows
