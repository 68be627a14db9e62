#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "bellows/ir/program/key.h"
#include "bellows/passes/driver.h"
#include "bellows/runtime/backend.h"
#include "bellows/schedule/schedule.h"
#include "bellows/support/lru_cache.h"

namespace bellows {

/// A recorded program that has been through the passes and given to a back end.
struct PreparedProgram {
  Guards guards;
  std::unique_ptr<Executable> executable;
  /// For each instruction that the back end has, the recorded one that it came from.
  std::vector<int> origins;
  /// The side tables for which the passes were run.
  std::vector<SideTable> samples;

  /// A failure names the recorded instruction.
  Outcome run(Arguments& arguments, StageTimer& timer) const;
};

/// All that is remembered of one key. A program that runs in pieces is never prepared itself.
struct CachedProgram {
  Schedule schedule;
  /// The schedule serves until a slot exceeds its limit here. Nothing before one is chosen.
  std::optional<std::vector<int64_t>> slot_limits;
  std::optional<PreparedProgram> prepared;
};

/// One back end's programs, by their keys. The least recently used make way.
class ExecutableCache {
 public:
  ExecutableCache(Backend& backend, std::vector<Pass> passes, PassOptions options);

  /// Empty for a new key. Valid until the next lookup.
  CachedProgram& look_up(const Key& key);

  struct Found {
    const PreparedProgram* program;  ///< Valid until the next lookup.
    bool is_new = false;
    bool has_failed_guard = false;  ///< So it was prepared again.
  };
  /// Prepares the program of a key that has just been looked up, unless it fits these numbers.
  Found prepared(CachedProgram& cached, const Key& key, const SideTable& numbers);
  Found find(const Key& key, const SideTable& numbers) {
    return prepared(look_up(key), key, numbers);
  }

  /// The keys that were run last, valid until the next lookup.
  std::vector<const Key*> recent_keys(int limit) const;

 private:
  PreparedProgram prepare(const Key& key, std::vector<SideTable> samples) const;

  Backend* backend_;
  std::vector<Pass> passes_;
  PassOptions options_;
  LruCache<Key, CachedProgram> programs_;
};

}  // namespace bellows
