#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "bellows/support/containers.h"

namespace bellows {

/// Pieces of work, of which each thread owns an equal number. Cores are seldom equally fast, so a
/// thread that has done its own goes on with those of others, from the last one backwards.
class PieceQueue {
 public:
  struct Piece {
    int owner;
    int index;  ///< Among its owner's.
  };

  /// At most `stealable` pieces in all go to a thread that does not own them.
  PieceQueue(int threads, int pieces_each, int stealable);

  /// Thread-safe. A thread gets its own pieces in order.
  std::optional<Piece> take(int thread);

 private:
  struct alignas(8) Span {
    int begin;
    int end;
  };

  // A cache line for each thread, which is mostly the only one to touch it.
  struct alignas(64) OwnSpan : std::atomic<Span> {};

  std::optional<Piece> steal();

  std::vector<OwnSpan> remaining_;
  std::atomic<int> stealable_;
};

/// Calls `visit(0)` to `visit(threads * pieces_each - 1)`, each on whichever thread has time.
void run_pieces(int threads, int pieces_each, FunctionRef<void(int)> visit);

}  // namespace bellows
