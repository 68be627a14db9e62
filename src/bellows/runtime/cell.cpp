#include "bellows/runtime/cell.h"

#include <atomic>
#include <utility>

#include "bellows/ir/graph/graph_lock.h"

namespace bellows {

int current_thread() {
  static std::atomic<int> threads{0};
  thread_local const int id = ++threads;
  return id;
}

// Threaded through the cells, so that joining and leaving cost no allocation.
template <auto Member>
class Cell::List {
 public:
  static void add(Cell* cell) {
    Link& link = cell->*Member;
    if (link.is_linked) return;
    link = {last, nullptr, true};
    (last ? (last->*Member).next : first) = cell;
    last = cell;
  }

  static void remove(Cell* cell) {
    Link& link = cell->*Member;
    if (!link.is_linked) return;
    (link.previous ? (link.previous->*Member).next : first) = link.next;
    (link.next ? (link.next->*Member).previous : last) = link.previous;
    link = {};
  }

  // The visitor may remove the cell that it is given.
  static void for_each(FunctionRef<void(Cell&)> visit) {
    for (Cell* cell = first; cell;) visit(*std::exchange(cell, (cell->*Member).next));
  }

 private:
  static inline Cell* first = nullptr;
  static inline Cell* last = nullptr;
};

Cell::~Cell() {
  const GraphLock lock;
  Pending::remove(this);
  Overwritten::remove(this);
  value_ = {};
  earlier_.clear();
}

void Cell::write(Value value) {
  const bool is_pending = value->prim != Prim::Input;
  if (!is_pending || (value_ && value_->is_computed())) earlier_.clear();
  const bool is_worth_keeping =
      is_pending && value_ && !value_->error &&
      (value_->is_computed() || value->newest_check > value_->newest_check);
  if (is_worth_keeping) {
    earlier_.push_back(std::move(value_));
    Overwritten::add(this);
  }
  value_ = std::move(value);
  writer_ = current_thread();
  if (is_pending) Pending::add(this);
}

void Cell::settle() {
  while (value_->error && !earlier_.empty()) value_ = earlier_.pop_back_val();
  if (value_->prim != Prim::Input) return;
  earlier_.clear();
  Pending::remove(this);
  Overwritten::remove(this);
}

void Cell::for_each_pending(FunctionRef<void(Cell&)> visit) {
  Pending::for_each([&](Cell& cell) {
    cell.settle();
    if (cell.value_->prim != Prim::Input) visit(cell);
  });
}

void Cell::settle_overwritten() {
  Overwritten::for_each([](Cell& cell) { cell.settle(); });
}

void Cell::for_each_overwritten(FunctionRef<void(Cell&)> visit) { Overwritten::for_each(visit); }

}  // namespace bellows
