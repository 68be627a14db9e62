#include "bellows/ir/size/size.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "bellows/ir/graph/builder.h"
#include "bellows/ir/size/geometry.h"
#include "bellows/ir/size/polynomial.h"

namespace bellows {
namespace {

class Number final : public Buffer {
 public:
  explicit Number(int64_t value) : value_(value) {}
  const void* data() override { return &value_; }

 private:
  int64_t value_;
};

Size count_up_to(int64_t bound) { return new_symbol(size_value(0), {0, bound}); }

void reveal(const Size& symbol, int64_t value) {
  for_each_symbol(symbol, [&](const auto& own) {
    own->definition->settle(BufferRef(std::make_unique<Number>(value)));
  });
}

TEST(Size, HasOneFormForEachPolynomial) {
  const Size n = count_up_to(10);
  const Size m = count_up_to(10);
  EXPECT_EQ((n + m) * (n - m), n * n - m * m);
  EXPECT_EQ(n + m - n - m, 0);
  EXPECT_EQ(floor_div(8 * n + 3, 8), n);
  EXPECT_EQ(mod(6 * n, 3), 0);
  EXPECT_EQ(exact_quotient((n + 2) * (m + 1) * 4, n + 2), 4 * m + 4);
  EXPECT_EQ(exact_quotient(n * 3, m), std::nullopt);
}

TEST(Size, DecidesOnlyWhatTheRangesTell) {
  const Size n = count_up_to(10);
  EXPECT_EQ(decide(is_at_most(n, 10)), true);
  EXPECT_EQ(decide(is_less(n, 0)), false);
  EXPECT_EQ(decide(is_equal(2 * n, 7)), false);
  EXPECT_EQ(decide(is_at_most(min(n, 5), n)), true);
  EXPECT_EQ(decide(is_at_most(floor_div(n, 3) * 3, n)), true);
  EXPECT_EQ(decide(is_equal(n, 1)), std::nullopt);
  EXPECT_EQ(decide(is_equal(n, count_up_to(10))), std::nullopt);
}

TEST(Size, AssertionsNarrow) {
  const Size n = count_up_to(10);
  const Size m = count_up_to(20);
  assume(is_less(2, n));
  assume(is_equal(m, 2 * n));
  EXPECT_EQ(n.range().low, 3);
  EXPECT_EQ(decide(is_equal(m - n, n)), true);
}

TEST(Size, AComputedSymbolAnswersButStaysASymbol) {
  const Size n = count_up_to(10);
  reveal(n, 1);
  EXPECT_EQ(decide(is_equal(n, 1)), true);
  EXPECT_FALSE(n.is_static());
  EXPECT_EQ(n.range().high, 10);
}

TEST(Size, AnOpenRangeDoesNotOverflow) {
  const Size n = count_up_to(kUnbounded);
  EXPECT_EQ((n * n * 8 - 5).range().high, kUnbounded);
  EXPECT_EQ(decide(is_at_most(n, int64_t{1} << 62)), std::nullopt);
}

TEST(Geometry, FindsTheOrderOfASymbolicTranspose) {
  const Size n = count_up_to(10);
  EXPECT_EQ(dense_order({{2, n}, {1, 2}}), Dims({1, 0}));
  EXPECT_EQ(dense_order({{n, 2}, {4, 1}}), std::nullopt);
  EXPECT_EQ(decide(is_dense_in({{2, n}, {1, 2}}, {0, 1})), std::nullopt);
}

// A random expression, beside its value in plain integers.
struct Sample {
  Size size;
  int64_t value;
};

int64_t floored(int64_t a, int64_t b) {
  return b == 0 ? 0
                : static_cast<int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
}

Sample random_sample(std::mt19937& random, ArrayRef<Sample> symbols, int depth) {
  if (depth == 0 || random() % 6 == 0) {
    const int64_t number = static_cast<int64_t>(random() % 13) - 4;
    return random() % 3 == 0 ? Sample{number, number} : symbols[random() % symbols.size()];
  }
  const auto [a, x] = random_sample(random, symbols, depth - 1);
  const auto [b, y] = random_sample(random, symbols, depth - 1);
  const int64_t divisor = 1 + static_cast<int64_t>(random() % 5);
  switch (random() % 10) {
    case 0:
      return {a + b, x + y};
    case 1:
      return {a - b, x - y};
    case 2:
      return {a * b, x * y};
    case 3:
      return {floor_div(a, b), floored(x, y)};
    case 4:
      return {floor_div(a, divisor), floored(x, divisor)};
    case 5:
      return {mod(a, divisor), x - floored(x, divisor) * divisor};
    case 6:
      return {min(a, b), std::min(x, y)};
    case 7:
      return {max(a, b), std::max(x, y)};
    case 8:
      return {is_equal(a, b), x == y};
    default:
      return {is_at_most(a, b), x <= y};
  }
}

TEST(Size, RandomExpressionsKeepTheirValuesAndRanges) {
  for (unsigned seed = 0; seed < 4000; ++seed) {
    std::mt19937 random(seed);
    SmallVector<Sample> symbols;
    for (const int64_t bound : {1, 6, 9}) {
      symbols.push_back({count_up_to(bound), static_cast<int64_t>(random() % (bound + 1))});
    }
    const Sample fact = random_sample(random, symbols, 1);
    const Sample other = random_sample(random, symbols, 1);
    assume(fact.value == other.value  ? is_equal(fact.size, other.size)
           : fact.value < other.value ? is_less(fact.size, other.size)
                                      : negation(is_at_most(fact.size, other.size)));
    const auto [size, value] = random_sample(random, symbols, 3);
    SCOPED_TRACE(testing::Message() << "seed " << seed << ": " << size);

    ASSERT_LE(size.range().low, value);
    ASSERT_GE(size.range().high, value);
    ASSERT_NE(decide(is_equal(size, value)), false);
    ASSERT_NE(decide(is_less(size, value)), true);
    for (const Sample& symbol : symbols) {
      reveal(symbol.size, symbol.value);
      ASSERT_NE(decide(is_equal(size, value)), false);
    }
    ASSERT_EQ(size.known(), value);
  }
}

}  // namespace
}  // namespace bellows
