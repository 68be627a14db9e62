#pragma once

#include <string>

#include "bellows/backends/cpu/jit/jit.h"

namespace bellows::cpu {

/// The function that every object file defines.
inline constexpr char kEntryName[] = "bellows_kernel";

/// All that decides the machine code besides the IR: LLVM's version, the processor, its features.
const std::string& target_description();

/// Emits the request's function and compiles it to an object file for the host. Thread-safe.
std::string compile_object(const CodeRequest& request, bool verifies);

}  // namespace bellows::cpu
