#include "bellows/schedule/schedule.h"

#include "../backends/cpu/support.h"
#include "bellows/runtime/execution/pieces.h"

namespace bellows {
namespace {

// A matrix of 4 MiB.
constexpr int kSide = 1024;

class ScheduleTest : public CpuTest {
 protected:
  static Schedule schedule_of(ArrayRef<Value> roots) {
    CachedProgram cached;
    return update_schedule(cached, linearize(roots));
  }

  static int pieces_of(ArrayRef<Value> roots) {
    return count_of(schedule_of(roots).early_pieces) + 1;
  }

  static Value with_row(const Value& buffer) {
    return update_slice(buffer, matrix(1, kSide), 0, 3);
  }

  static Value after_check(const Value& x) {
    return checked(x, reduce_all(x >= 0, Combiner::Min), ErrorKind::Runtime, "negative");
  }

  /// Two totals over independent products.
  std::vector<Value> totals_over(int batches, int rows) const {
    std::vector<Value> totals{constant(0, DType::F32), constant(0, DType::F32)};
    for (int batch = 0; batch < batches; ++batch) {
      const Value scores = matmul(matrix(rows, 4), weight_);
      totals[0] = totals[0] + reduce_all(scores, Combiner::Sum);
      totals[1] = totals[1] + reduce_all(scores, Combiner::Max);
    }
    return totals;
  }

  const Value weight_ = matrix(4, kSide);
};

TEST_F(ScheduleTest, AChainRunsWhole) {
  const Value square = matrix(kSide, kSide);
  Value x = square;
  for (int layer = 0; layer < 30; ++layer) x = tanh(matmul(x, square));
  EXPECT_FALSE(schedule_of({x}).follows_recording);
}

TEST_F(ScheduleTest, SmallIndependentWorkRunsWhole) { EXPECT_EQ(pieces_of(totals_over(30, 8)), 1); }

TEST_F(ScheduleTest, LargeIndependentWorkIsCutWhereOnlyScalarsAreLive) {
  const std::vector<Value> totals = totals_over(30, kSide);
  const Linearized work = linearize(totals);
  const Schedule schedule = schedule_of(totals);
  EXPECT_GE(schedule.early_pieces.size(), 10);
  for (const std::vector<int>& roots : schedule.early_pieces) {
    for (const int id : roots) EXPECT_TRUE(work.nodes[id]->shape.empty());
  }
}

TEST_F(ScheduleTest, AKeyIsCutOnceItsSizesHaveGrownAndStaysSo) {
  CachedProgram cached;
  const auto pieces_for = [&](int rows) {
    return update_schedule(cached, linearize(totals_over(8, rows))).early_pieces.size();
  };
  EXPECT_EQ(pieces_for(8), 0);
  const size_t pieces = pieces_for(kSide);
  EXPECT_GT(pieces, 0);
  EXPECT_EQ(pieces_for(8), pieces);
}

TEST_F(ScheduleTest, ARowIsWrittenApartFromWhatCanFail) {
  const Value alone = with_row(matrix(kSide, kSide));
  EXPECT_EQ(pieces_of({alone}), 1);
  Value total = with_row(matrix(kSide, kSide));
  total = after_check(reduce_all(total, Combiner::Sum));
  EXPECT_EQ(pieces_of({total}), 2);
}

TEST_F(ScheduleTest, ARowIsWrittenAfterTheReadersOfTheOldOne) {
  Value buffer = matrix(kSide, kSide);
  const Value evicted = slice(buffer, 0, 3, 1);
  const Value still_shared = with_row(buffer);
  EXPECT_EQ(pieces_of({evicted, still_shared}), 1);
  buffer = {};
  EXPECT_EQ(pieces_of({evicted, still_shared}), 2);
}

TEST_F(ScheduleTest, ABufferIsPinnedWhileNoCellHoldsIt) {
  const int64_t before = pinned().bytes;
  Value doubled;
  {
    Cell cell(runtime().cells);
    cell.write(permute(matrix(kSide, kSide), {1, 0}));
    doubled = cell.value() * 2;
    EXPECT_EQ(pinned().bytes, before);
  }
  EXPECT_EQ(pinned().bytes, before + int64_t{4} * kSide * kSide);
  doubled = {};
  EXPECT_EQ(pinned().bytes, before);
}

}  // namespace
}  // namespace bellows
