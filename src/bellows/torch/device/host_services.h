#pragma once

#include "bellows/backends/cpu/target/library.h"
#include "bellows/support/threads.h"

// What the core borrows from PyTorch.

namespace bellows {

ThreadPool& torch_thread_pool();
cpu::Library& torch_library();

}  // namespace bellows
