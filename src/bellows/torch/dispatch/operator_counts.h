#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>

namespace bellows {

/// How often each operator, such as "aten::add", was recorded into a graph. Entries are added only
/// while operators are registered.
inline std::map<std::string, std::atomic<int64_t>>& operator_counts() {
  static auto* counts = new std::map<std::string, std::atomic<int64_t>>();
  return *counts;
}

}  // namespace bellows
