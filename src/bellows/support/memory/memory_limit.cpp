#include "bellows/support/memory/memory_limit.h"

#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <utility>

namespace bellows {
namespace {

// A group is bound by its ancestors' limits too. No file, or the word "max", means no limit.
int64_t apply_limits(int64_t bytes, const std::string& root, std::string group, const char* file) {
  while (true) {
    int64_t limit = 0;
    if (std::ifstream(root + group + '/' + file) >> limit) bytes = std::min(bytes, limit);
    const size_t slash = group.rfind('/');
    if (slash == std::string::npos) return bytes;
    group.resize(slash);
  }
}

int64_t read_memory_limit() {
  struct sysinfo machine{};
  sysinfo(&machine);
  std::string membership;
  std::ifstream file("/proc/self/cgroup");
  std::getline(file, membership, '\0');
  return memory_limit(static_cast<int64_t>(machine.totalram * machine.mem_unit),
                      static_cast<int64_t>(machine.totalswap * machine.mem_unit), membership,
                      "/sys/fs/cgroup");
}

}  // namespace

int64_t memory_limit(int64_t memory, int64_t swap, const std::string& membership,
                     const std::string& root) {
  int64_t total = memory + swap;
  std::istringstream lines(membership);
  for (std::string id, controllers, group; std::getline(lines, id, ':') &&
                                           std::getline(lines, controllers, ':') &&
                                           std::getline(lines, group);) {
    if (controllers.empty()) {
      memory = apply_limits(memory, root, group, "memory.max");
      swap = apply_limits(swap, root, group, "memory.swap.max");
    } else if (controllers == "memory") {
      memory = apply_limits(memory, root + "/memory", group, "memory.limit_in_bytes");
      total = apply_limits(total, root + "/memory", group, "memory.memsw.limit_in_bytes");
    }
  }
  return std::min(total, memory + swap);
}

std::optional<int64_t> address_limit() {
  rlimit all{};
  rlimit data{};
  getrlimit(RLIMIT_AS, &all);
  getrlimit(RLIMIT_DATA, &data);
  const rlim_t least = std::min(all.rlim_cur, data.rlim_cur);
  return std::in_range<int64_t>(least) ? std::optional(static_cast<int64_t>(least)) : std::nullopt;
}

int64_t memory_limit() {
  static const int64_t limit = read_memory_limit();
  return limit;
}

}  // namespace bellows
