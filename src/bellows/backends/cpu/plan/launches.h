#pragma once

#include "bellows/backends/cpu/plan/kernel_launches.h"

namespace bellows::cpu {

struct Launches {
  std::vector<Launch> launches;  ///< In an order in which they could run.
  std::vector<int> outputs;      ///< Buffers.
  KernelSet kernels;
};

/// Makes the launches that compute every stored instruction, check and symbol. Throws the Failure
/// of an instruction that cannot be planned.
Launches make_launches(const Program& program, const std::vector<bool>& is_live,
                       StoredValues& values);

}  // namespace bellows::cpu
