#pragma once

#include "bellows/backends/cpu/plan/kernel_launches.h"
#include "bellows/support/error.h"

namespace bellows::cpu {

struct Launches {
  std::vector<Launch> launches;  ///< In an order in which they could run.
  std::vector<int> outputs;      ///< Buffers.
  KernelSet kernels;
};

/// An instruction cannot be planned.
struct PlanningError : Error {
  PlanningError(const Error& cause, int instruction) : Error(cause), instruction(instruction) {}
  int instruction;
};

/// Makes the launches for every stored instruction, check and symbol. May throw a PlanningError.
Launches make_launches(const Program& program, StoredValues& values);

}  // namespace bellows::cpu
