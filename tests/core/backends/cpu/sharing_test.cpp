#include "support.h"

namespace bellows {
namespace {

/// The thread whose turn comes first takes all the blocks that may be stolen.
class StartingWith final : public ThreadPool {
 public:
  explicit StartingWith(int first) : first_(first) {}
  int size() const override { return 3; }
  void run(int tasks, FunctionRef<void(int)> task) override {
    for (int turn = 0; turn < tasks; ++turn) task((first_ + turn) % tasks);
  }

 private:
  int first_;
};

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

}  // namespace
}  // namespace bellows
