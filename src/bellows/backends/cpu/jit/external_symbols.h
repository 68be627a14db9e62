#pragma once

#include <string>

namespace bellows::cpu {

/// A function that generated code may call: the C library's, or one that LLVM expects from a
/// compiler's support library. Null if there is none of that name.
void* find_external_symbol(const std::string& name);

}  // namespace bellows::cpu
