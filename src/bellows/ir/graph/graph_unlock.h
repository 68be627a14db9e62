#pragma once

namespace bellows {

/// Lets go of the graph's lock for a while, however often this thread has taken it. Other threads
/// may then settle any node and write any cell.
class GraphUnlock {
 public:
  GraphUnlock();
  GraphUnlock(const GraphUnlock&) = delete;
  GraphUnlock& operator=(const GraphUnlock&) = delete;
  ~GraphUnlock();

 private:
  int depth_;
};

}  // namespace bellows
