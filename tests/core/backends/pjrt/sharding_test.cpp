#include "bellows/backends/pjrt/emit/sharding.h"

#include <gtest/gtest.h>

#include "bellows/backends/pjrt/device/protobuf.h"
#include "bellows/backends/pjrt/device/result_shardings.h"
#include "bellows/runtime/sharding.h"

namespace bellows::pjrt {
namespace {

std::string packed_field(int field, const std::vector<char>& small_numbers) {
  return bytes_field(field, {small_numbers.begin(), small_numbers.end()});
}

std::string program_with_output(const std::string& sharding) {
  const std::string unrelated = bytes_field(1, "name") + integer_field(5, -1);
  return bytes_field(1, unrelated + bytes_field(12, sharding));
}

TEST(Shardings, HaveOneFormForEachWayToSpread) {
  EXPECT_EQ(make_sharding({1, 1}, {3, 1, 2, 0}), Sharding{});
  EXPECT_EQ(make_sharding({2, 1}, {3, 1, 2, 0}), make_sharding({2, 1}, {1, 3, 0, 2}));
  EXPECT_NE(make_sharding({2, 1}, {3, 1, 2, 0}), make_sharding({2, 1}, {0, 2, 1, 3}));
}

TEST(Shardings, KeepEachTileOnItsDevicesWhenPermuted) {
  const Sharding sharding = make_sharding({2, 1, 3}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
  EXPECT_EQ(sharding_text(permuted(sharding, {2, 0, 1})),
            "{devices=[3,2,1,2]0,1,6,7,2,3,8,9,4,5,10,11 last_tile_dim_replicate}");
  EXPECT_EQ(permuted(permuted(sharding, {2, 0, 1}), {1, 2, 0}), sharding);
}

TEST(Shardings, AreReadInBothOfXlasForms) {
  const std::string tiled = integer_field(1, 3);
  const std::string listed = tiled + packed_field(3, {2, 2}) + packed_field(4, {3, 1, 2, 0});
  const std::string transposed_iota = tiled + packed_field(3, {1, 2, 2}) + integer_field(6, 1) +
                                      packed_field(9, {2, 2}) + packed_field(10, {1, 0});
  const std::string tuple = integer_field(1, 2) + bytes_field(5, listed) + bytes_field(5, "") +
                            bytes_field(5, transposed_iota);
  const std::vector<Sharding> expected{
      make_sharding({2, 2}, {3, 1, 2, 0}), {}, make_sharding({1, 2}, {0, 2, 1, 3})};
  EXPECT_EQ(read_result_shardings(program_with_output(tuple), 3), expected);
  EXPECT_EQ(read_result_shardings(program_with_output(listed), 1).at(0), expected[0]);
}

TEST(Shardings, AreNotGuessedFromABrokenProgram) {
  const std::string manual = program_with_output(integer_field(1, 4));
  EXPECT_THROW(read_result_shardings(manual, 1), Error);
  EXPECT_THROW(read_result_shardings(manual.substr(0, manual.size() - 1), 1), Error);
  EXPECT_THROW(read_result_shardings("", 1), Error);
}

}  // namespace
}  // namespace bellows::pjrt
