#include "bellows/backends/cpu/native/nonzero.h"

#include "bellows/support/error.h"
#include "support.h"

namespace bellows::cpu::native_test {
namespace {

TEST(NativeNonZero, ListsCoordinatesInRowMajorOrder) {
  const Threads threads(3);
  std::mt19937 random(1);
  const std::vector<std::vector<int64_t>> shapes = {
      {0},       {1}, {63}, {64}, {2048}, {5001}, {3, 0, 2}, {700, 7}, {3, 4096}, {5, 1, 31, 64, 1},
      {401, 503}};
  for (const std::vector<int64_t>& shape : shapes) {
    for (const unsigned per_mille : {0, 2, 10, 500, 1000}) {
      int64_t size = 1;
      for (const int64_t extent : shape) size *= extent;
      const Fenced<uint8_t> mask(size, 0);
      std::vector<int64_t> ones;
      for (int64_t i = 0; i < size; ++i) {
        mask[i] = random() % 1000 < per_mille;
        if (mask[i]) ones.push_back(i);
      }
      const int64_t count = std::ssize(ones);
      const Fenced<int64_t> coordinates(std::ssize(shape) * count, -1);
      nonzero(mask.data(), shape, count, coordinates.data());
      for (int64_t i = 0; i < count; ++i) {
        for (int dim = count_of(shape) - 1; dim >= 0; ones[i] /= shape[dim--]) {
          ASSERT_EQ(coordinates[dim * count + i], ones[i] % shape[dim]) << size << " " << i;
        }
      }
    }
  }
}

TEST(NativeNonZero, ReportsAWrongCountAndWritesNothingPastIt) {
  const Fenced<uint8_t> mask(100, 1);
  EXPECT_THROW(nonzero(mask.data(), {100}, 99, Fenced<int64_t>(99, 0).data()), Error);
  EXPECT_THROW(nonzero(mask.data(), {100}, 101, Fenced<int64_t>(101, 0).data()), Error);
  const Threads threads(2);
  const Fenced<uint8_t> shared(200'000, 1);
  for (const int64_t count : {99, 199'999, 200'001})
    EXPECT_THROW(nonzero(shared.data(), {200'000}, count, Fenced<int64_t>(count, 0).data()), Error);
}

}  // namespace
}  // namespace bellows::cpu::native_test
