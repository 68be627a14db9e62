#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace bellows {

/// The most bytes that this process could hold: memory and swap, within its control groups' limits.
int64_t memory_limit();

/// The least of the limits that `ulimit -v` and `ulimit -d` set. They count what is mapped, whether
/// it is touched or not.
std::optional<int64_t> address_limit();

/// The same as `memory_limit()`, from given facts. `membership` is the text of /proc/self/cgroup,
/// and `root` the folder where control groups are mounted.
int64_t memory_limit(int64_t memory, int64_t swap, const std::string& membership,
                     const std::string& root);

}  // namespace bellows
