#pragma once

#include <string>

#include "bellows/backends/cpu/plan/kernel.h"

namespace llvm {
class Module;
}

namespace bellows::cpu {

/// Defines a kernel's function, as vector code with its invariants hoisted.
void emit_kernel(const Kernel& kernel, llvm::Module& module, const std::string& name);

}  // namespace bellows::cpu
