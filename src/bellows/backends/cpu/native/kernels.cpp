#include "bellows/backends/cpu/native/kernels.h"

#include "bellows/backends/cpu/target/host.h"

namespace bellows::cpu {

namespace baseline {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}

namespace {

const Kernels* kernels_of([[maybe_unused]] InstructionSet set) {
#if defined(__x86_64__)
  if (set == InstructionSet::Avx512) return &avx512::kKernels;
  if (set == InstructionSet::Avx2) return &avx2::kKernels;
#endif
  return &baseline::kKernels;
}

const Kernels*& current_kernels() {
  static const Kernels* current = kernels_of(instruction_set());
  return current;
}

}  // namespace

const Kernels& kernels() { return *current_kernels(); }

void use_kernels_of(InstructionSet set) { current_kernels() = kernels_of(set); }

}  // namespace bellows::cpu
