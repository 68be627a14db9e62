#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

#include "bellows/runtime/executable_cache.h"

namespace bellows {

/// Runs an executable, and records what that took since `start` for the counters, the open logs and
/// the profiler. The caller holds the graph's lock.
Outcome run_and_record(ExecutableCache::Found found, const Key& key, Arguments& arguments,
                       std::string_view cause, std::chrono::steady_clock::time_point start);

/// The sum of the hashes of the graphs that this thread has run since its first call of this. What
/// it grows by over a step tells that step's graphs from another's, whatever their sizes.
uint64_t digest_of_graphs();

}  // namespace bellows
