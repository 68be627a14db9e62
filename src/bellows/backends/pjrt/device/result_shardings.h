#pragma once

#include <string_view>
#include <vector>

#include "bellows/ir/attrs.h"

namespace bellows::pjrt {

/// What XLA's partitioner chose for each result of a compiled program. `optimized_program` is a
/// serialized `xla.HloModuleProtoWithConfig`, which is the only place where PJRT tells.
std::vector<Sharding> read_result_shardings(std::string_view optimized_program, int result_count);

}  // namespace bellows::pjrt
