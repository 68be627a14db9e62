#include <algorithm>
#include <cmath>

#include "bellows/runtime/cell.h"
#include "bellows/runtime/recording/selections.h"
#include "support.h"

namespace bellows {
namespace {

using Numbers = std::vector<double>;

TEST_F(CpuTest, ReducesOverEveryChoiceOfDimensions) {
  for (const Shape& shape : {Shape{3, 5, 4}, Shape{70, 33, 37}, Shape{2, 0, 3}}) {
    const int64_t middle = shape[1].constant();
    const int64_t inner = shape[2].constant();
    const Numbers data = numbers(product(shape).constant());
    for (int chosen = 1; chosen < 8; ++chosen) {
      Dims dims;
      for (const int dim : {0, 1, 2}) {
        if (chosen >> dim & 1) dims.push_back(dim);
      }
      const Value sums = reduce(holding(DType::F32, shape, data), Combiner::Sum, dims);
      Numbers expected(sums.numel().constant());
      for (int64_t i = 0; i < count_of(data); ++i) {
        const int64_t coordinates[] = {i / inner / middle, i / inner % middle, i % inner};
        int64_t position = 0;
        for (const int dim : {0, 1, 2}) {
          if (!(chosen >> dim & 1)) position = position * shape[dim].constant() + coordinates[dim];
        }
        expected[position] += data[i];
      }
      ASSERT_EQ(elements_of(sums), expected) << "dimensions " << chosen;
    }
  }
}

TEST_F(CpuTest, AMaximumPassesNanOnFromAnyLane) {
  for (const int position : {0, 17, 36}) {
    Numbers data = numbers(37);
    data[position] = NAN;
    EXPECT_TRUE(
        std::isnan(elements_of(reduce_all(holding(DType::F32, {37}, data), Combiner::Max))[0]));
  }
}

TEST_F(CpuTest, ALongSumLosesNoPrecision) {
  const Value ones = cast(iota(1 << 25) >= 0, DType::F32);
  EXPECT_EQ(elements_of(reduce_all(ones, Combiner::Sum)), Numbers{1 << 25});
}

TEST_F(CpuTest, IntegerDivisionNeverTraps) {
  const Value quotient =
      holding(DType::I32, {3}, {-2147483648.0, 7, -7}) / holding(DType::I32, {3}, {-1, 0, 2});
  const Numbers result = elements_of(quotient);
  EXPECT_EQ(result[0], -2147483648.0);
  EXPECT_EQ(result[2], -3);
}

// relu(x[mask] @ w), and its product with the selected rows: a forward and a backward in small.
TEST_F(CpuTest, NewCountsAndSizesCompileNothing) {
  constexpr int kWidth = 20;
  for (const auto& [rows, limit] : {std::pair{900, 2}, {1500, 0}, {40, 5}, {3000, -4}, {777, 1}}) {
    const Numbers x = numbers(int64_t{rows} * kWidth);
    const Numbers w = numbers(int64_t{kWidth} * kWidth, -1, 1);
    const Value table = holding(DType::F32, {rows, kWidth}, x);
    const Value mask =
        take_at(table, 1, 0) < parameter(to_bits(int64_t{limit}, DType::F32), DType::F32);
    const Value kept = take_at(true_coordinates(mask), 0, 0);
    const Value picked = gather(table, {-1, 1}, {unsqueeze(kept, 1)}, {kept.size(0), kWidth});
    const Value result =
        matmul(transpose(picked, 0, 1),
               maximum(matmul(picked, holding(DType::F32, {kWidth, kWidth}, w)), 0));

    Numbers expected(w.size());
    for (auto row = x.begin(); row != x.end(); row += kWidth) {
      for (int column = 0; column < kWidth && row[0] < limit; ++column) {
        double hidden = 0;
        for (int k = 0; k < kWidth; ++k) hidden += row[k] * w[k * kWidth + column];
        for (int k = 0; k < kWidth; ++k)
          expected[k * kWidth + column] += row[k] * std::max(hidden, 0.0);
      }
    }
    ASSERT_EQ(elements_of(result), expected) << rows << " rows";
    EXPECT_EQ(count(EventKind::Execution), 1);
    EXPECT_EQ(count(EventKind::ForcedSize), 0);
    EXPECT_EQ(count(EventKind::Plan), rows == 900 ? 1 : 0);
    runtime().events.reset_counts();
  }
}

TEST_F(CpuTest, AShortExtentIsAssumedOnlyUntilItChanges) {
  for (const int width : {3, 3, 5, 4, 30}) {
    const Numbers data = numbers(int64_t{50} * width);
    Numbers expected(50);
    for (size_t i = 0; i < data.size(); ++i) expected[i / width] += data[i];
    ASSERT_EQ(elements_of(reduce(holding(DType::F32, {50, width}, data), Combiner::Sum, {1})),
              expected);
  }
  EXPECT_EQ(count(EventKind::Plan), 2);
}

TEST_F(CpuTest, ScatterSumsRepeatedPlacesAcrossThreads) {
  const Numbers places = numbers(5000, 0, 6);
  const Numbers update = numbers(int64_t{5000} * 18);
  Numbers expected = numbers(int64_t{7} * 18);
  const Value result =
      scatter(holding(DType::F32, {7, 18}, expected), holding(DType::F32, {5000, 18}, update),
              {-1, 1}, {holding(DType::I64, {5000, 1}, places)}, Combiner::Sum, false);
  for (size_t i = 0; i < update.size(); ++i)
    expected[static_cast<size_t>(places[i / 18]) * 18 + i % 18] += update[i];
  EXPECT_EQ(elements_of(result), expected);
}

TEST_F(CpuTest, AnUpdateOverwritesItsInputOnlyIfNothingElseNeedsIt) {
  Cell cell(runtime().cells);
  cell.write(holding(DType::F32, {4}, {1, 2, 3, 4}));
  const void* original = cell.value()->buffer->data();
  cell.write(cell.value() * 2);
  compute_pending("a test");
  EXPECT_EQ(cell.value()->buffer->data(), original);

  const Value earlier = cell.value();
  cell.write(earlier + 1);
  EXPECT_EQ(elements_of(cell.value()), Numbers({3, 5, 7, 9}));
  EXPECT_EQ(elements_of(earlier), Numbers({2, 4, 6, 8}));
}

TEST_F(CpuTest, AFailedCheckTakesACellBackToItsLastGoodValue) {
  Cell cell(runtime().cells);
  cell.write(holding(DType::F32, {3}, {1, 2, 3}));
  cell.write(cell.value() + 1);
  const Value index = checked_index(holding(DType::I64, {3}, {0, 7, 1}), 3, Negatives::Wrap,
                                    ErrorKind::Index, "{} is not below {}");
  const Value picked = gather(cell.value(), {-1}, {index}, {3});
  cell.write(picked * 2);
  try {
    compute_pending("a test");
    FAIL() << "the check passed";
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::Index);
    EXPECT_STREQ(error.what(), "7 is not below 3");
  }
  EXPECT_EQ(elements_of(cell.value()), Numbers({2, 3, 4}));
  EXPECT_THROW(elements_of(picked), Error);
  EXPECT_TRUE(runtime().checks.own().empty());
}

TEST_F(CpuTest, WorkThatReliesOnAnAssertionWaitsForIt) {
  const Size n = count_true(holding(DType::Bool, {4}, {1, 0, 0, 1}));
  const Value values = iota(n);
  expect(is_less(2, n), ErrorKind::Runtime, "only {}", {n});
  EXPECT_THROW(elements_of(slice(values, 0, 2, 1)), Error);
  EXPECT_EQ(elements_of(values + 1), Numbers({1, 2}));
}

TEST_F(CpuTest, TheSameMaskGivesTheSameSymbol) {
  const Value flags = holding(DType::I32, {2, 3}, {1, 0, 2, 0, 0, 5});
  const Size n = count_true(cast(flags, DType::Bool));
  EXPECT_EQ(count_true(ne(flatten(flags), 0)), n);
  EXPECT_EQ(count_true(broadcast_to(ne(flags, 0), {4, 2, 3})), 4 * n);
  EXPECT_NE(count_true(flags > 1), n);
  EXPECT_EQ(force(n), 3);
}

}  // namespace
}  // namespace bellows
