#include "support.h"

namespace bellows {
namespace {

/// The thread whose turn comes first takes all the blocks that may be stolen.
class StartingWith final : public ThreadPool {
 public:
  explicit StartingWith(int first, int size = 3) : first_(first), size_(size) {}
  int size() const override { return size_; }
  void run(int tasks, FunctionRef<void(int)> task) override {
    for (int turn = 0; turn < tasks; ++turn) task((first_ + turn) % tasks);
  }

 private:
  int first_;
  int size_;
};

using Numbers = std::vector<double>;

/// Of row-major matrices, where `a` has `rows` rows.
Numbers product_of(const Numbers& a, const Numbers& b, size_t rows) {
  const size_t depth = a.size() / rows;
  const size_t columns = b.size() / depth;
  Numbers result(rows * columns);
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < columns; ++j)
      result[i / depth * columns + j] += a[i] * b[i % depth * columns + j];
  }
  return result;
}

TEST_F(CpuTest, SumsHaveTheSameBitsWhicheverThreadRunsABlock) {
  const auto fractions = [&](int64_t rows, int64_t columns) {
    std::vector<double> elements(rows * columns);
    for (double& element : elements) element = std::uniform_real_distribution(-1.0, 1.0)(random_);
    return holding(DType::F32, {rows, columns}, elements);
  };
  for (const auto& [rows, inner, outer] : {std::tuple{2000, 40, 300}, {9000, 24, 20}}) {
    const Value x = fractions(rows, inner);
    const Value weight = fractions(inner, outer);
    std::vector<std::vector<double>> runs;
    for (const int first : {0, 1, 2}) {
      StartingWith pool(first);
      const Runtime own(kOptions, cpu::make_backend(kOptions, &pool, nullptr));
      const Value hidden = tanh(matmul(x, weight));
      const Value sums[] = {matmul(transpose(hidden, 0, 1), x), reduce(hidden, Combiner::Sum, {0}),
                            reduce_all(hidden, Combiner::Sum)};
      compute(sums, "a test");
      std::vector<double>& all = runs.emplace_back();
      for (const Value& sum : sums) std::ranges::copy(elements_of(sum), std::back_inserter(all));
    }
    EXPECT_EQ(runs[0], runs[1]);
    EXPECT_EQ(runs[0], runs[2]);
  }
}

TEST_F(CpuTest, ManyThreadsShareAWeightsGradientWithoutACopyEach) {
  constexpr int kInner = 250;
  constexpr int kOuter = 281;
  // One round, and several with a short last one.
  for (const int rows : {1601, 13001}) {
    const Value x = holding(DType::F32, {rows, kInner}, numbers(int64_t{rows} * kInner, -1, 1));
    const Value weight =
        holding(DType::F32, {kInner, kOuter}, numbers(int64_t{kInner} * kOuter, -1, 1));
    Numbers expected;
    for (const int threads : {1, 16, 64}) {
      StartingWith pool(1, threads);
      const Runtime own(kOptions, cpu::make_backend(kOptions, &pool, nullptr));
      Value hidden = maximum(matmul(x, weight), 0);
      const Value gradients = concat(
          {matmul(transpose(x, 0, 1), hidden), unsqueeze(reduce(hidden, Combiner::Sum, {0}), 0)},
          0);
      hidden = {};
      const int64_t before = memory_use().allocated;
      reset_peak_memory();
      const Numbers actual = elements_of(gradients);
      const int64_t peak = memory_use().peak_allocated - before;
      if (threads == 1) expected = actual;
      EXPECT_EQ(actual, expected) << rows << " rows, " << threads << " threads";
      EXPECT_LT(peak, rows == 1601 ? 8 << 20 : 28 << 20) << threads << " threads";
    }
  }
}

TEST_F(CpuTest, ThreadsShareTheColumnsOfAComputedWeight) {
  constexpr int kDepth = 130;
  constexpr int kColumns = 1013;
  const Numbers codes = numbers(int64_t{kColumns} * kDepth);
  // The plan is made for the first, and the last has too many rows for it.
  for (const int rows : {2, 40, 100}) {
    const Numbers x = numbers(int64_t{rows} * kDepth);
    const Value stored = holding(DType::I8, {kColumns, kDepth}, codes);
    Numbers doubled(codes.size());
    for (size_t i = 0; i < codes.size(); ++i)
      doubled[i % kDepth * kColumns + i / kDepth] = 2 * codes[i];
    const Value result = matmul(holding(DType::F32, {rows, kDepth}, x),
                                transpose(cast(stored, DType::F32) * 2, 0, 1));
    EXPECT_EQ(elements_of(result), product_of(x, doubled, rows)) << rows << " rows";
  }
}

TEST_F(CpuTest, ThreadsShareTheColumnsOfAScatterAndKeepItsOrder) {
  constexpr int kUpdates = 3000;
  constexpr int kRows = 2000;
  for (const int width : {1, 15, 50, 130}) {
    for (const Combiner combiner : {Combiner::Sum, Combiner::Replace}) {
      const Numbers places = numbers(kUpdates, 0, kRows - 1);
      const Numbers update = numbers(int64_t{kUpdates} * width);
      Numbers expected = numbers(int64_t{kRows} * width);
      const Value result = scatter(holding(DType::F32, {kRows, width}, expected),
                                   holding(DType::F32, {kUpdates, width}, update), {kIndexed, 1},
                                   {holding(DType::I64, {kUpdates, 1}, places)}, combiner, false);
      for (size_t i = 0; i < update.size(); ++i) {
        double& total = expected[static_cast<size_t>(places[i / width]) * width + i % width];
        total = update[i] + (combiner == Combiner::Sum ? total : 0);
      }
      EXPECT_EQ(elements_of(result), expected) << width << " columns";
    }
  }
}

}  // namespace
}  // namespace bellows
