#pragma once

#include <atomic>

namespace bellows {

/// While it is set, each operator of any thread ends a step. A traced call stays whole.
inline std::atomic<bool> is_eager_mode{false};

}  // namespace bellows
