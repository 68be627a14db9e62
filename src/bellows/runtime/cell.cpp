#include "bellows/runtime/cell.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "bellows/ir/graph/graph_lock.h"
#include "bellows/runtime/sharding.h"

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
  if (sharding_mark) value = with_mark(std::move(value), sharding_mark);
  const bool is_pending = value->is_pending();
  if (!is_pending || (this->value() && this->value()->is_computed())) earlier_.clear();
  if (is_pending && this->value() && !this->value()->error) remember_value(*value.get());
  value_ = HeldValue(std::move(value));
  writer_ = current_thread();
  if (is_pending) registry_.pending_.add(this);
}

void Cell::remember_value(const Node& next) {
  while (!earlier_.empty() && earlier_.back().node.expired()) earlier_.pop_back();
  const bool is_worth_keeping = value()->is_computed() ||
                                next.newest_check > value()->newest_check ||
                                registry_.newest_risk_ > value()->sequence;
  if (is_worth_keeping) {
    earlier_.push_back({value().unclaimed(), std::move(value_)});
  } else {
    // A reader folds a reshape away, and the elements are the same without it.
    const Value* elements = &value();
    while ((*elements)->prim == Prim::Reshape) elements = (*elements)->operands.data();
    earlier_.push_back({elements->unclaimed()});
  }
  registry_.overwritten_.add(this);
}

bool Cell::keeps_earlier_value() const {
  return std::ranges::any_of(earlier_, [](const Earlier& each) { return bool(each.kept.get()); });
}

void Cell::settle() {
  undo_failed_writes();
  if (value()->is_pending()) return forget_before_computed();
  earlier_.clear();
  registry_.pending_.remove(this);
  registry_.overwritten_.remove(this);
}

void Cell::undo_failed_writes() {
  for (; value()->error && !earlier_.empty(); earlier_.pop_back()) {
    if (auto node = Claim<Node>::renew(earlier_.back().node)) {
      value_ = HeldValue(Value(std::move(node)));
    }
  }
}

void Cell::forget_before_computed() {
  Earlier* computed = earlier_.begin();
  int passed_over = 0;
  for (Earlier& each : earlier_) {
    auto node = Claim<Node>::renew(each.node);
    if (node && node->is_pending() && ++passed_over > kMaxPassedOver) break;
    if (!node || !node->is_computed()) continue;
    passed_over = 0;
    computed = &each;
    if (!each.kept.get()) each.kept = HeldValue(Value(std::move(node)));
  }
  // Erasing nothing would move each weak pointer onto itself, which empties it.
  if (computed != earlier_.begin()) earlier_.erase(earlier_.begin(), computed);
}

void CellRegistry::for_each_pending(FunctionRef<void(Cell&)> visit) {
  pending_.for_each([&](Cell& cell) {
    cell.settle();
    if (cell.value()->prim != Prim::Input) visit(cell);
  });
}

void CellRegistry::settle_overwritten() {
  overwritten_.for_each([](Cell& cell) { cell.settle(); });
}

void CellRegistry::for_each_overwritten(FunctionRef<void(Cell&)> visit) {
  overwritten_.for_each(visit);
}

}  // namespace bellows
