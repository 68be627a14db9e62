#pragma once

#include "bellows/support/threads.h"

namespace bellows {

/// PyTorch's own threads.
ThreadPool& torch_thread_pool();

}  // namespace bellows
