#pragma once

#include <vector>

#include "bellows/ir/graph/node.h"

namespace bellows {

/// The Checks that have yet to be settled. Each belongs to the thread that recorded it, and is a
/// root of the graph by the end of that thread's step.
class PendingChecks {
 public:
  void add(const Value& check);

  /// Those of the calling thread, and those of all threads.
  std::vector<Value> own() const;
  std::vector<Value> all() const;

  /// Removes and returns the newest check if it was recorded after `sequence`, and otherwise null.
  Value take_newest_after(uint64_t sequence);
  void forget_settled();
  /// Takes over the checks of all other threads, for the last step of a process.
  void adopt_all();

 private:
  struct Entry {
    Value check;
    int thread;
  };

  std::vector<Entry> entries_;
};

}  // namespace bellows
