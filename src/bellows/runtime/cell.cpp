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

template <Cell::Link Cell::* Member>
void CellRegistry::List<Member>::add(Cell* cell) {
  Cell::Link& link = cell->*Member;
  if (link.is_linked) return;
  link = {last_, nullptr, true};
  (last_ ? (last_->*Member).next : first_) = cell;
  last_ = cell;
}

template <Cell::Link Cell::* Member>
void CellRegistry::List<Member>::remove(Cell* cell) {
  Cell::Link& link = cell->*Member;
  if (!link.is_linked) return;
  (link.previous ? (link.previous->*Member).next : first_) = link.next;
  (link.next ? (link.next->*Member).previous : last_) = link.previous;
  link = {};
}

template <Cell::Link Cell::* Member>
void CellRegistry::List<Member>::for_each(FunctionRef<void(Cell&)> visit) {
  for (Cell* cell = first_; cell;) visit(*std::exchange(cell, (cell->*Member).next));
}

Cell::~Cell() {
  const GraphLock lock;
  registry_.pending_.remove(this);
  registry_.overwritten_.remove(this);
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
    registry_.overwritten_.add(this);
  }
  value_ = std::move(value);
  writer_ = current_thread();
  if (is_pending) registry_.pending_.add(this);
}

void Cell::settle() {
  while (value_->error && !earlier_.empty()) value_ = earlier_.pop_back_val();
  if (value_->prim != Prim::Input) return;
  earlier_.clear();
  registry_.pending_.remove(this);
  registry_.overwritten_.remove(this);
}

void CellRegistry::for_each_pending(FunctionRef<void(Cell&)> visit) {
  pending_.for_each([&](Cell& cell) {
    cell.settle();
    if (cell.value_->prim != Prim::Input) visit(cell);
  });
}

void CellRegistry::settle_overwritten() {
  overwritten_.for_each([](Cell& cell) { cell.settle(); });
}

void CellRegistry::for_each_overwritten(FunctionRef<void(Cell&)> visit) {
  overwritten_.for_each(visit);
}

}  // namespace bellows
