#include "bellows/support/piece_queue.h"

#include "bellows/support/threads.h"

namespace bellows {

PieceQueue::PieceQueue(int threads, int pieces_each, int stealable)
    : remaining_(threads), stealable_(stealable) {
  for (auto& span : remaining_) span.store({0, pieces_each}, std::memory_order_relaxed);
}

std::optional<PieceQueue::Piece> PieceQueue::take(int thread) {
  for (Span own = remaining_[thread].load(); own.begin < own.end;) {
    if (remaining_[thread].compare_exchange_weak(own, {own.begin + 1, own.end})) {
      return Piece{thread, own.begin};
    }
  }
  return steal();
}

std::optional<PieceQueue::Piece> PieceQueue::steal() {
  while (true) {
    int slowest = 0;
    Span most{0, 0};
    for (int owner = 0; owner < count_of(remaining_); ++owner) {
      const Span span = remaining_[owner].load();
      if (span.end - span.begin <= most.end - most.begin) continue;
      slowest = owner;
      most = span;
    }
    if (most.begin == most.end || stealable_.fetch_sub(1) <= 0) return std::nullopt;
    if (remaining_[slowest].compare_exchange_strong(most, {most.begin, most.end - 1})) {
      return Piece{slowest, most.end - 1};
    }
    stealable_.fetch_add(1);
  }
}

void run_pieces(int threads, int pieces_each, FunctionRef<void(int)> visit) {
  if (pieces_each == 1) return run_tasks(threads, visit);
  PieceQueue queue(threads, pieces_each, threads * pieces_each);
  run_tasks(threads, [&](int thread) {
    while (const auto piece = queue.take(thread)) visit(piece->owner * pieces_each + piece->index);
  });
}

}  // namespace bellows
