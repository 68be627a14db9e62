#pragma once

#include <memory>
#include <string>

#include "bellows/support/error.h"

namespace bellows {

/// Guards all nodes, symbols, cells and caches. A thread may take it more than once. Python's lock
/// must never be taken while it is held.
class GraphLock {
 public:
  GraphLock();
  GraphLock(const GraphLock&) = delete;
  GraphLock& operator=(const GraphLock&) = delete;
  ~GraphLock();
};

/// The user's current line. Finding it needs Python's lock, so it is filled in when this thread
/// releases the graph's.
std::shared_ptr<Site> current_site();

void set_locator(std::string (*locate)());

}  // namespace bellows
