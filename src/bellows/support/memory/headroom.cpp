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

int64_t mapped_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * getpagesize();
}

}  // namespace

int64_t memory_headroom() {
  static const int64_t limit = memory_limit();
  const MemoryUse use = memory_use();
  const int64_t headroom = limit - use.allocated;
  rlimit addresses{};
  getrlimit(RLIMIT_AS, &addresses);
  if (addresses.rlim_cur == RLIM_INFINITY) return headroom;
  const int64_t unmapped = static_cast<int64_t>(addresses.rlim_cur) - mapped_bytes();
  return std::min(headroom, unmapped + use.reserved - use.allocated);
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
