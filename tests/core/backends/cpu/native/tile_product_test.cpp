#include "bellows/backends/cpu/native/tile_product.h"

#include <atomic>
#include <bit>

#include "../support.h"
#include "bellows/backends/cpu/native/matrix.h"
#include "support.h"

namespace bellows::cpu::native_test {
namespace {

/// Does in plain code what the processor's tiles do.
class PlainTiles final : public TileKernel {
 public:
  explicit PlainTiles(bool reads_pairs = true) : reads_pairs_(reads_pairs) {}

  void multiply(int64_t depth, const uint16_t* left, const uint16_t* right, float* sums,
                bool accumulate) const override {
    EXPECT_TRUE(depth > 0 && depth <= kMostDepth && depth % kDepthUnit == 0);
    ++calls;
    const auto wide = [](uint32_t bits) { return std::bit_cast<float>(bits << 16); };
    for (int64_t i = 0; i < kRows; ++i) {
      for (int64_t j = 0; j < kColumns; ++j) {
        float sum = accumulate ? sums[i * kColumns + j] : 0;
        for (int64_t p = 0; p < depth; ++p) {
          const int64_t place =
              reads_pairs_ ? (p / 2 * kColumns + j) * 2 + p % 2 : p * kColumns + j;
          sum += wide(left[i * kLeftStride + p]) * wide(right[place]);
        }
        sums[i * kColumns + j] = sum;
      }
    }
  }
  void release() const override {}

  mutable std::atomic<int> calls = 0;

 private:
  bool reads_pairs_;
};

TEST(TileProduct, TakesAnyExtentsAndEitherOrder) {
  std::mt19937 random(1);
  const Threads threads(3);
  for (const auto [rows, depth, columns] :
       {std::array<int64_t, 3>{32, 128, 128}, {33, 129, 130}, {70, 547, 65}, {1, 1, 1}}) {
    const Fenced<float> left(rows * depth, 0);
    const Fenced<float> right(depth * columns, 0);
    fill_with_integers(left, random);
    fill_with_integers(right, random);
    left[rows * depth - 1] = INFINITY;
    right[0] = NAN;
    const Narrowed stored(right, DType::BF16);
    const StoredMatrix by_rows{stored.data(), DType::BF16, depth, columns, columns, 1};
    const StoredMatrix by_columns{stored.data(), DType::BF16, depth, columns, 1, depth};
    for (const auto& [a, b] : {std::pair(Matrix{left.data(), rows, depth, depth, 1}, by_columns),
                               {Matrix{left.data(), rows, depth, 1, rows}, by_rows}}) {
      const Fenced<float> actual(rows * columns, 7);
      const Fenced<float> expected(rows * columns, 0);
      multiply(a, b, expected.data(), false);
      ASSERT_TRUE(multiply_in_tiles(PlainTiles(), a, b, nullptr, actual.data()));
      EXPECT_TRUE(
          std::ranges::equal(actual, expected, [](float x, float y) { return is_close(x, y, 0); }));
    }
  }
}

TEST(TileProduct, DeclinesALeftOperandThatWouldBeRounded) {
  const Fenced<float> left(int64_t{40} * 128, 1);
  const Fenced<uint16_t> right(int64_t{128} * 128, 0);
  left[left.size() - 1] = 1.001F;
  EXPECT_FALSE(multiply_in_tiles(PlainTiles(), row_major(left.data(), 40, 128, 128),
                                 {right.data(), DType::BF16, 128, 128, 128, 1}, nullptr, nullptr));
}

TEST(TileProduct, TheTrialFindsAKernelThatReadsAnotherLayout) {
  EXPECT_TRUE(gives_right_products(PlainTiles()));
  EXPECT_FALSE(gives_right_products(PlainTiles(false)));
}

class TileLibrary final : public Library {
 public:
  Memory run(Prim /*prim*/, DType /*dtype*/, const Attrs& /*attrs*/,
             ArrayRef<StridedData> /*operands*/, ArrayRef<int64_t> /*shape*/) override {
    return nullptr;
  }
  const TileKernel* tile_kernel() override { return &tiles; }

  PlainTiles tiles;
};

class TilesInPlans : public CpuTest {
 protected:
  TilesInPlans() : CpuTest(&library) {}

  static inline TileLibrary library;
};

TEST_F(TilesInPlans, AProductWithABFloat16WeightLeavesItsPipeline) {
  const std::vector<double> elements = numbers(int64_t{128} * 128);
  const Value x = holding(DType::F32, {200, 128}, numbers(int64_t{200} * 128));
  const auto layer = [&](const Value& weight) {
    return elements_of(abs(matmul(abs(x), cast(weight, DType::F32))));
  };
  const std::vector<double> expected = layer(holding(DType::F32, {128, 128}, elements));
  EXPECT_EQ(library.tiles.calls, 0);
  const Value weight = holding(DType::BF16, {128, 128}, elements);
  // The later turns read the weight's kept form.
  for (int turn = 1; turn <= 3; ++turn) {
    EXPECT_EQ(layer(weight), expected);
    EXPECT_EQ(library.tiles.calls, 14 * turn);
  }
}

}  // namespace
}  // namespace bellows::cpu::native_test
