#include "bellows/backends/cpu/target/host.h"

#include <cstdlib>
#include <string_view>

namespace bellows::cpu {
namespace {

InstructionSet detect_instruction_set() {
#if defined(__x86_64__)
  const char* variable = std::getenv("ATEN_CPU_CAPABILITY");
  const std::string_view limit = variable ? variable : "";
  __builtin_cpu_init();
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("f16c");
  if (limit == "default" || !has_avx2) return InstructionSet::Sse;
  // The same subsets that PyTorch asks for.
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  return has_avx512 && limit != "avx2" ? InstructionSet::Avx512 : InstructionSet::Avx2;
#elif defined(__aarch64__)
  return InstructionSet::Neon;
#else
#error "Bellows supports x86-64 and AArch64"
#endif
}

}  // namespace

InstructionSet instruction_set() {
  static const InstructionSet detected = detect_instruction_set();
  return detected;
}

bool has_bfloat16_products() {
#if defined(__x86_64__)
  return instruction_set() == InstructionSet::Avx512 && __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

std::string instruction_set_name() {
  switch (instruction_set()) {
    case InstructionSet::Sse:
      return "sse";
    case InstructionSet::Avx2:
      return "avx2";
    case InstructionSet::Avx512:
      return "avx512";
    case InstructionSet::Neon:
      return "neon";
  }
  std::abort();
}

int vector_lanes() {
  switch (instruction_set()) {
    case InstructionSet::Sse:
    case InstructionSet::Neon:
      return 4;
    case InstructionSet::Avx2:
      return 8;
    case InstructionSet::Avx512:
      return 16;
  }
  std::abort();
}

}  // namespace bellows::cpu
