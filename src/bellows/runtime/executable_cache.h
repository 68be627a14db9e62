#pragma once

#include <memory>
#include <vector>

#include "bellows/ir/program/key.h"
#include "bellows/passes/driver.h"
#include "bellows/runtime/backend.h"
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

/// One back end's programs, by their keys. The least recently used make way.
class ExecutableCache {
 public:
  ExecutableCache(Backend& backend, std::vector<Pass> passes, PassOptions options);

  struct Found {
    const PreparedProgram* program;  ///< Valid until the next lookup.
    bool is_new = false;
    bool has_failed_guard = false;  ///< So it was prepared again.
  };
  Found find(const Key& key, const SideTable& numbers);

  /// The keys that were used last, valid until the next lookup.
  std::vector<const Key*> recent_keys(int limit) const;

 private:
  PreparedProgram prepare(const Key& key, std::vector<SideTable> samples) const;

  Backend& backend_;
  std::vector<Pass> passes_;
  PassOptions options_;
  LruCache<Key, PreparedProgram> programs_;
};

}  // namespace bellows
