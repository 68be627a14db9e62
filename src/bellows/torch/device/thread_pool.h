#pragma once

#include "bellows/support/threads.h"

namespace bellows {

/// PyTorch's own threads.
ThreadPool& torch_thread_pool();

/// How often those have been woken. Tests judge scaling by this where cores are few.
int64_t parallel_regions();

}  // namespace bellows
