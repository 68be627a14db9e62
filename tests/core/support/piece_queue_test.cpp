#include "bellows/support/piece_queue.h"

#include <gtest/gtest.h>

#include <thread>

namespace bellows {
namespace {

using Pieces = std::vector<std::pair<int, int>>;

Pieces take_all(PieceQueue& queue, int thread) {
  Pieces pieces;
  while (const auto piece = queue.take(thread)) pieces.emplace_back(piece->owner, piece->index);
  return pieces;
}

TEST(PieceQueue, GivesOwnPiecesInOrderAndThenTheLastOfOthers) {
  PieceQueue queue(2, 3, 2);
  EXPECT_EQ(take_all(queue, 1), Pieces({{1, 0}, {1, 1}, {1, 2}, {0, 2}, {0, 1}}));
  EXPECT_EQ(take_all(queue, 0), Pieces({{0, 0}}));
}

TEST(PieceQueue, GivesEachPieceOnceToRacingThreads) {
  constexpr int kThreads = 4;
  constexpr int kEach = 20000;
  PieceQueue queue(kThreads, kEach, kEach);
  std::vector<std::atomic<int>> taken(size_t{kThreads} * kEach);
  {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < kThreads; ++thread) {
      threads.emplace_back([&, thread] {
        for (const auto& [owner, index] : take_all(queue, thread)) ++taken[owner * kEach + index];
      });
    }
  }
  EXPECT_TRUE(std::ranges::all_of(taken, [](const auto& times) { return times == 1; }));
}

}  // namespace
}  // namespace bellows
