#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "bellows/ir/size/formulas.h"
#include "bellows/runtime/cell.h"

namespace bellows {

/// Why a call cannot be replayed, and the user's line at which that showed.
struct Obstacle {
  std::string reason;
  std::shared_ptr<Site> site;
  /// Otherwise it passes by itself, as a bad batch does.
  bool is_lasting = true;
};

/// Watches one call on one thread, so that its work can be replayed (replay/replay.h). Nothing runs
/// meanwhile: the call's work stays one pending graph, from the values that it found in cells. If
/// the call needs a value, the trace is abandoned, and the call goes on as any other does. The
/// caller holds the graph's lock.
class Trace {
 public:
  enum class Kind : uint8_t {
    Call,
    /// A call on inputs that have no elements. It cannot go on once abandoned, so that throws.
    Rehearsal,
  };

  /// The calling thread's, unless it has been abandoned or stopped.
  static Trace* active();
  /// Those of all threads. No other thread may settle their given numbers or their work.
  static ArrayRef<const Trace*> all_active();

  explicit Trace(Kind kind);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  virtual ~Trace();

  /// Raises in a strict thread, if the obstacle is lasting.
  void abandon(std::string reason, bool is_lasting = true);
  /// Ends the watch. From here on, the given numbers are known.
  void stop();

  /// A cell that is older than the trace.
  struct Source {
    Cell* cell;
    /// The Input that stands for the elements that the cell had.
    std::shared_ptr<Node> input;
    /// The value that it had. Null once nothing can need it back.
    HeldValue original;
  };

  /// Gives a cell an Input of which nothing is known but this shape, and returns its place among
  /// the sources. A placeholder has no elements. Any other has those of the cell's computed value.
  int adopt(Cell& cell, DType dtype, ArrayRef<Size> shape, bool is_placeholder = false);

  /// Abandons the trace if another thread has written a source's cell, since a replay would take
  /// that write for the call's own.
  void abandon_if_overwritten(const Cell& source);

  /// Notes that the step was to end here. A replay ends it when the call does.
  void put_off_step_end() { ends_step_ = true; }

  Kind kind() const { return kind_; }
  int thread() const { return thread_; }
  Formulas& formulas() { return formulas_; }
  const Formulas& formulas() const { return formulas_; }
  std::vector<Source>& sources() { return sources_; }
  bool ends_step() const { return ends_step_; }
  const std::optional<Obstacle>& obstacle() const { return obstacle_; }

  /// The sequence of the newest check that is known to pass.
  uint64_t tried_check = 0;

 private:
  Kind kind_;
  int thread_ = current_thread();
  Formulas formulas_;
  std::vector<Source> sources_;
  bool ends_step_ = false;
  std::optional<Obstacle> obstacle_;
};

/// Abandons the calling thread's trace, if it has one.
void abandon_trace(std::string_view reason);

/// Tells `explain()` that a captured function runs as written, and raises in a strict thread.
void report_obstacle(const Obstacle& obstacle);

}  // namespace bellows
