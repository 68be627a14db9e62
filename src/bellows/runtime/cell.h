#pragma once

#include "bellows/ir/graph/node.h"

namespace bellows {

/// Names the calling thread. Each thread ends its own steps, and sees its own errors.
int current_thread();

/// The contents of one storage: a value whose row-major elements are the storage's, in order. Until
/// that value is computed, the cell also remembers what to go back to if it cannot be. The caller
/// holds the graph's lock, except to destroy one.
class Cell {
 public:
  Cell() = default;
  Cell(const Cell&) = delete;
  Cell& operator=(const Cell&) = delete;
  ~Cell();

  /// Null while nothing has been written.
  const Value& value() const { return value_; }
  void write(Value value);

  /// The values that a failure would bring back, oldest first.
  ArrayRef<Value> earlier() const { return earlier_; }
  int writer() const { return writer_; }

  /// Call after an execution: forgets the past of a computed value, and goes back from a failed
  /// one.
  void settle();

  /// Visits the cells whose values were pending when last seen, in the order of their first writes.
  static void for_each_pending(FunctionRef<void(Cell&)> visit);
  /// Settles the cells that have a past.
  static void settle_overwritten();
  static void for_each_overwritten(FunctionRef<void(Cell&)> visit);

 private:
  struct Link {
    Cell* previous = nullptr;
    Cell* next = nullptr;
    bool is_linked = false;
  };
  template <auto Member>
  class List;

  Value value_;
  SmallVector<Value, 1> earlier_;
  int writer_ = 0;
  Link pending_link_;
  Link overwritten_link_;

  using Pending = List<&Cell::pending_link_>;
  using Overwritten = List<&Cell::overwritten_link_>;
};

}  // namespace bellows
