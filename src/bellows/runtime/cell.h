#pragma once

#include "bellows/ir/graph/node.h"

namespace bellows {

/// Names the calling thread. Each thread ends its own steps, and sees its own errors.
int current_thread();

class CellRegistry;

/// The contents of one storage: a value whose row-major elements are the storage's, in order. Until
/// that value is computed, the cell also remembers what to go back to if it cannot be. The caller
/// holds the graph's lock, except to destroy one.
class Cell {
 public:
  explicit Cell(CellRegistry& registry) : registry_(registry) {}
  Cell(const Cell&) = delete;
  Cell& operator=(const Cell&) = delete;
  ~Cell();

  /// Null while nothing has been written.
  const Value& value() const { return value_; }
  void write(Value value);

  /// The values that a failure would bring back, oldest first.
  ArrayRef<Value> earlier() const { return earlier_; }
  int writer() const { return writer_; }

  /// Call after an execution: forgets the past of a computed value, and undoes a failed one.
  void settle();

 private:
  friend class CellRegistry;

  struct Link {
    Cell* previous = nullptr;
    Cell* next = nullptr;
    bool is_linked = false;
  };

  CellRegistry& registry_;
  Value value_;
  SmallVector<Value, 1> earlier_;
  int writer_ = 0;
  Link pending_link_;
  Link overwritten_link_;
};

/// The cells that an execution may have to settle. It must outlive them.
class CellRegistry {
 public:
  /// Visits the cells whose values were pending when last seen, in the order of their first writes.
  void for_each_pending(FunctionRef<void(Cell&)> visit);
  /// Visits the cells that have a past.
  void for_each_overwritten(FunctionRef<void(Cell&)> visit);
  void settle_overwritten();

 private:
  friend class Cell;

  // Threaded through the cells, so that joining and leaving cost no allocation.
  template <Cell::Link Cell::* Member>
  class List {
   public:
    void add(Cell* cell);
    void remove(Cell* cell);
    /// The visitor may remove the cell that it is given.
    void for_each(FunctionRef<void(Cell&)> visit);

   private:
    Cell* first_ = nullptr;
    Cell* last_ = nullptr;
  };

  List<&Cell::pending_link_> pending_;
  List<&Cell::overwritten_link_> overwritten_;
};

}  // namespace bellows
