#include "bellows/backends/cpu/native/sort.h"

#include <limits>
#include <numeric>

#include "bellows/support/error.h"
#include "support.h"

namespace bellows::cpu::native_test {
namespace {

template <typename T>
bool precedes(T a, T b) {
  return a < b || (!std::isnan(a) && std::isnan(b));
}

template <typename T>
void check(DType dtype, int64_t rows, int64_t length, FunctionRef<T()> draw) {
  const Fenced<T> values(rows * length, 0);
  for (T& value : values) value = draw();
  for (const bool descending : {false, true}) {
    std::vector<int64_t> expected(rows * length);
    for (int64_t start = 0; start < rows * length; start += length) {
      const T* row = values.data() + start;
      int64_t* order = expected.data() + start;
      std::iota(order, order + length, 0);
      std::stable_sort(order, order + length, [&](int64_t a, int64_t b) {
        return descending ? precedes(row[b], row[a]) : precedes(row[a], row[b]);
      });
    }
    for (const int64_t kept : std::vector<int64_t>{0, 1, 2, 3, 4, 5, 50, length / 2, length}) {
      if (kept > length) continue;
      const Fenced<int64_t> positions(rows * kept, -1);
      arg_sort(values.data(), dtype, rows, {length, kept, descending}, positions.data());
      for (int64_t i = 0; i < rows * kept; ++i) {
        ASSERT_EQ(positions[i], expected[i / kept * length + i % kept])
            << name_of(dtype) << ", " << kept << " of " << length << ", descending " << descending;
      }
      std::ranges::fill(positions, -1);
      arg_sort(values.data(), dtype, rows, {length, kept, descending, true}, positions.data());
      for (int64_t row = 0; row < rows && kept > 0; ++row) {
        ASSERT_EQ(positions[(row + 1) * kept - 1], expected[row * length + kept - 1])
            << name_of(dtype) << ", only place " << kept << " of " << length;
      }
    }
  }
}

template <typename T>
void check_type(DType dtype) {
  using Limits = std::numeric_limits<T>;
  std::mt19937_64 random(1);
  const T edges[] = {T{0},
                     static_cast<T>(-0.0),
                     T{1},
                     Limits::lowest(),
                     Limits::max(),
                     Limits::denorm_min(),
                     Limits::infinity(),
                     static_cast<T>(-Limits::infinity()),
                     Limits::quiet_NaN(),
                     static_cast<T>(-Limits::quiet_NaN())};
  for (const int64_t length : {0, 1, 8, 64, 65, 300, 5000}) {
    const int64_t rows = length == 8 ? 600 : 2;
    check<T>(dtype, rows, length, [&] { return edges[random() % std::size(edges)]; });
    check<T>(dtype, rows, length, [&] { return static_cast<T>(static_cast<int64_t>(random())); });
    check<T>(dtype, rows, length, [&] { return static_cast<T>(int(random() % 7) - 3); });
    check<T>(dtype, rows, length, [next = 0]() mutable { return static_cast<T>(next++); });
    check<T>(dtype, rows, length, [] { return Limits::quiet_NaN(); });
  }
}

TEST(NativeArgSort, SortsFloatsStablyWithNanGreatest) {
  check_type<float>(DType::F32);
  check_type<double>(DType::F64);
}

TEST(NativeArgSort, SortsIntegersStably) {
  check_type<uint8_t>(DType::U8);
  check_type<int8_t>(DType::I8);
  check_type<int16_t>(DType::I16);
  check_type<int32_t>(DType::I32);
  check_type<int64_t>(DType::I64);
  std::mt19937 random(1);
  check<uint8_t>(DType::Bool, 3, 200, [&] { return random() % 2; });
}

TEST(NativeArgSort, SortsARowThatOutgrowsTheScratchStack) {
  std::mt19937 random(1);
  check<float>(DType::F32, 1, 300'000, [&] { return std::normal_distribution<float>()(random); });
}

TEST(NativeArgSort, SortsWideKeysThatCrowdTogether) {
  std::mt19937_64 random(1);
  for (const int64_t length : {100, 3000, 40'000}) {
    check<int64_t>(DType::I64, 2, length, [&] { return int64_t(random()) >> random() % 64; });
    check<int64_t>(DType::I64, 2, length,
                   [&] { return int64_t(random() & 0x8000'0100'0003'0001); });
  }
}

TEST(NativeArgSort, SharesALongRowAmongThreads) {
  const Threads threads(3);
  std::mt19937_64 random(1);
  check<float>(DType::F32, 1, 200'001, [&] { return std::normal_distribution<float>()(random); });
  check<int64_t>(DType::I64, 1, 140'000, [&] { return static_cast<int64_t>(random()); });
  check<int16_t>(DType::I16, 1, 140'000, [&] { return static_cast<int16_t>(random() % 3); });
}

TEST(NativeArgSort, RejectsNarrowFloatsAndKeepingTooMany) {
  const float values[2] = {};
  int64_t positions[3];
  EXPECT_THROW(arg_sort(values, DType::F16, 1, {2, 2, false}, positions), Error);
  EXPECT_THROW(arg_sort(values, DType::F32, 1, {2, 3, false}, positions), Error);
}

}  // namespace
}  // namespace bellows::cpu::native_test
