#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bellows/backends/pjrt/emit/hlo.h"
#include "bellows/ir/program/program.h"

// The annotations from which XLA's partitioner divides a module among devices.

namespace bellows::pjrt {

/// As XLA writes it, such as `{devices=[2,1,2]0,1,2,3 last_tile_dim_replicate}`.
std::string sharding_text(const Sharding& sharding);
std::string sharding_attribute(const Sharding& sharding);

/// The same value, which the partitioner must spread in this way.
Tensor constrained(const Tensor& x, const Sharding& sharding);

/// For each instruction, the sharding that it has by a mark, or by being elementwise work on what
/// has one. `inputs` has the marks of Inputs, by instruction.
std::vector<std::optional<Sharding>> evident_shardings(const Program& program,
                                                       const std::map<int, Sharding>& inputs);

}  // namespace bellows::pjrt
