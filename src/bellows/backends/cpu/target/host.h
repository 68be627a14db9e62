#pragma once

#include <string>

namespace bellows::cpu {

enum class InstructionSet : unsigned char { Sse, Avx2, Avx512, Neon };

/// The best that the processor has, lowered by PyTorch's `ATEN_CPU_CAPABILITY` where that is set.
InstructionSet instruction_set();

std::string instruction_set_name();

/// How many 32-bit elements a vector register holds.
int vector_lanes();

/// AVX-512 BF16, which each processor with AMX has too.
bool has_bfloat16_products();

}  // namespace bellows::cpu
