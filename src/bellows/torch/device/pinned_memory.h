#pragma once

#include <ATen/core/CachingHostAllocator.h>

namespace bellows {

at::HostAllocator* pinned_allocator();
bool is_pinned(const void* data);

}  // namespace bellows
