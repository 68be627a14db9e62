#pragma once

#include <memory>
#include <string>

#include "bellows/support/error.h"

namespace bellows {

/// Protects all nodes, symbols and runtimes. There is one for the process, as any thread may free
/// any tensor. A thread may take it more than once. Never take Python's lock while holding it.
class GraphLock {
 public:
  GraphLock();
  GraphLock(const GraphLock&) = delete;
  GraphLock& operator=(const GraphLock&) = delete;
  ~GraphLock();
};

/// Finds the user's current line. It may need Python's lock, so it is called without the graph's.
class Locator {
 public:
  virtual ~Locator() = default;
  virtual std::string users_line() { return ""; }
};

/// The user's current line, which `locator` fills in when this thread releases the graph's lock.
std::shared_ptr<Site> current_site(const std::shared_ptr<Locator>& locator);

}  // namespace bellows
