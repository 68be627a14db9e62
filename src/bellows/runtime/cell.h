#pragma once

#include "bellows/ir/graph/node.h"

namespace bellows {

/// Names the calling thread. Each thread ends its own steps, and sees its own errors.
int current_thread();

/// A value that a storage has, or null.
class HeldValue {
 public:
  HeldValue() = default;
  explicit HeldValue(Value value) : value_(std::move(value)) { value_->hold(); }
  HeldValue(HeldValue&&) noexcept = default;
  HeldValue& operator=(HeldValue other) noexcept {
    std::swap(value_, other.value_);
    return *this;
  }
  ~HeldValue() {
    if (value_) value_->let_go();
  }

  const Value& get() const { return value_; }

 private:
  Value value_;
};

class CellRegistry;
struct ShardingMark;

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
  const Value& value() const { return value_.get(); }
  void write(Value value);

  /// If set, all that is written is spread over the devices in this way.
  std::shared_ptr<const ShardingMark> sharding_mark;

  /// A value that was overwritten, and that a failure may bring back.
  struct Earlier {
    std::weak_ptr<Node> node;
    /// Set if it is computed, or if what overwrote it is known to be able to fail. Any other lasts
    /// only while pending work uses it, as an update in place does.
    HeldValue kept;
  };
  /// Values are computed in order, but for a few views that readers fold away. So a search for
  /// progress may end after so many that have made none, and need not walk a long history.
  static constexpr int kMaxPassedOver = 8;

  /// Oldest first.
  ArrayRef<Earlier> earlier() const { return earlier_; }
  bool keeps_earlier_value() const;
  int writer() const { return writer_; }

  /// Call after an execution: undoes failed writes, and forgets all before a computed value.
  void settle();

 private:
  friend class CellRegistry;

  struct Link {
    Cell* previous = nullptr;
    Cell* next = nullptr;
    bool is_linked = false;
  };

  void remember_value(const Node& next);
  void undo_failed_writes();
  void forget_before_computed();

  CellRegistry& registry_;
  HeldValue value_;
  SmallVector<Earlier, 1> earlier_;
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

  /// Says that what has just been recorded may not fit in memory.
  void note_risk() { newest_risk_ = recorded_node_count(); }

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
  uint64_t newest_risk_ = 0;
};

}  // namespace bellows
