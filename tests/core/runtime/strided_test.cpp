#include "bellows/runtime/recording/strided.h"

#include <algorithm>

#include "../backends/cpu/support.h"
#include "bellows/runtime/execution/linearize.h"

namespace bellows {
namespace {

std::vector<int64_t> positions_of(const Geometry& view) {
  std::vector<int64_t> positions{view.offset.constant()};
  for (int dim = 0; dim < view.rank(); ++dim) {
    std::vector<int64_t> longer;
    for (const int64_t position : positions) {
      for (int64_t i = 0; i < view.sizes[dim].constant(); ++i)
        longer.push_back(position + i * view.strides[dim].constant());
    }
    positions = longer;
  }
  return positions;
}

class StridedTest : public CpuTest {
 protected:
  // Slices with steps of another shape than the base's, permuted, and now and then a diagonal.
  Geometry random_view(const Shape& shape) {
    Geometry view{shape, dense_strides(shape)};
    for (int dim = 0; dim < view.rank(); ++dim) {
      const int size = static_cast<int>(view.sizes[dim].constant());
      const int start = between(0, 1) * between(0, size - 1);
      const int step = between(1, 2);
      view.offset = view.offset + view.strides[dim] * start;
      view.sizes[dim] =
          between(0, 1) ? (size - start - 1) / step + 1 : between(1, (size - start - 1) / step + 1);
      view.strides[dim] = view.strides[dim] * step;
    }
    const int other = between(0, view.rank() - 1);
    std::swap(view.sizes[0], view.sizes[other]);
    std::swap(view.strides[0], view.strides[other]);
    if (view.rank() > 1 && between(0, 5) == 0) {
      view.sizes[0] = min(view.sizes[0], view.sizes.pop_back_val());
      view.strides[0] = view.strides[0] + view.strides.pop_back_val();
    }
    return view;
  }
};

TEST_F(StridedTest, RandomViewsReadAndWriteTheirOwnElements) {
  const std::vector<Shape> shapes{{60}, {6, 10}, {3, 4, 5}, {5, 1, 12}, {2, 3, 2, 5}};
  for (int turn = 0; turn < 120; ++turn) {
    SCOPED_TRACE(turn);
    std::vector<double> memory = numbers(60, -1000, 1000);
    const Value base = holding(DType::F32, shapes[between(0, 4)], memory);
    const Geometry view = random_view(shapes[between(0, 4)]);
    const std::vector<int64_t> positions = positions_of(view);

    std::vector<double> expected;
    for (const int64_t position : positions) expected.push_back(memory[position]);
    ASSERT_EQ(elements_of(read_strided(base, view)), expected);

    const std::vector<double> update = numbers(count_of(positions));
    for (size_t i = 0; i < positions.size(); ++i) memory[positions[i]] = update[i];
    ASSERT_EQ(elements_of(write_strided(base, view, holding(DType::F32, view.sizes, update))),
              memory);
  }
}

TEST_F(StridedTest, SlicesOfASymbolicBaseNeedNoGather) {
  const Size n = new_symbol(size_value(3), {0, 10});
  const Value base = coordinate({n, 8}, 1) + coordinate({n, 8}, 0) * 8;
  const Value view = read_strided(base, {{2, min(n, 2)}, {2, 8}, 4});
  for (const Instruction& instruction : decode(linearize({view}).key).instructions) {
    EXPECT_NE(instruction.prim, Prim::Gather);
  }
  EXPECT_EQ(elements_of(view), std::vector<double>({4, 12, 6, 14}));
}

TEST_F(StridedTest, AViewPastTheEndRaises) {
  EXPECT_THROW(read_strided(holding(DType::F32, {4}, numbers(4)), {{3}, {2}}), Error);
}

}  // namespace
}  // namespace bellows
