#pragma once

#include <c10/core/AutogradState.h>

namespace bellows {

/// Sets one of autograd's switches for this thread, and puts it back at the end of the scope.
template <auto Get, auto Set>
class AutogradSwitch {
 public:
  explicit AutogradSwitch(bool is_on) { (state().*Set)(is_on); }
  AutogradSwitch(const AutogradSwitch&) = delete;
  AutogradSwitch& operator=(const AutogradSwitch&) = delete;
  ~AutogradSwitch() { (state().*Set)(before_); }

 private:
  static c10::AutogradState& state() { return c10::AutogradState::get_tls_state(); }

  bool before_ = (state().*Get)();
};

using ViewReplay = AutogradSwitch<&c10::AutogradState::get_view_replay_enabled,
                                  &c10::AutogradState::set_view_replay_enabled>;
using MultithreadedBackward = AutogradSwitch<&c10::AutogradState::get_multithreading_enabled,
                                             &c10::AutogradState::set_multithreading_enabled>;

}  // namespace bellows
