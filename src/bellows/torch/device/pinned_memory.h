#pragma once

#include <c10/core/Allocator.h>

namespace bellows {

c10::Allocator* pinned_allocator();
bool is_pinned(const void* data);

}  // namespace bellows
