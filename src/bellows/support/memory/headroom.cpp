#include "bellows/support/memory/headroom.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <iomanip>

#include "bellows/support/error.h"
#include "bellows/support/memory/memory.h"
#include "bellows/support/memory/memory_limit.h"

namespace bellows {
namespace {

// Below this, asking the system would cost a noticeable part of the work.
constexpr double kBytesWorthAsking = 4 << 20;
constexpr double kGiB = 1 << 30;

// What the limits of `ulimit -v` and `ulimit -d` leave unmapped.
int64_t unmapped_bytes() {
  int64_t all_pages = 0;
  int64_t data_pages = 0;
  int64_t other = 0;
  std::ifstream("/proc/self/statm") >> all_pages >> other >> other >> other >> other >> data_pages;
  const auto left_by = [](auto resource, int64_t pages) {
    rlimit limit{};
    getrlimit(resource, &limit);
    return static_cast<int64_t>(std::min<rlim_t>(limit.rlim_cur, INT64_MAX)) -
           pages * getpagesize();
  };
  return std::min(left_by(RLIMIT_AS, all_pages), left_by(RLIMIT_DATA, data_pages));
}

}  // namespace

int64_t memory_headroom() {
  const MemoryUse use = memory_use();
  const int64_t headroom = memory_limit() - use.allocated;
  if (!address_limit()) return headroom;
  return use.spare_addresses + std::min(headroom - use.spare_addresses, unmapped_bytes());
}

void require_headroom(double bytes) {
  const auto fits = [&] { return bytes <= static_cast<double>(memory_headroom()); };
  if (bytes < kBytesWorthAsking || fits()) return;
  release_unused_memory();
  if (fits()) return;
  fail(ErrorKind::OutOfMemory, std::fixed, std::setprecision(2),
       "Bellows is out of memory: the pending work needs ", bytes / kGiB,
       " GiB more, and this process has room for ", static_cast<double>(memory_headroom()) / kGiB,
       " GiB");
}

}  // namespace bellows
