#include "bellows/backends/cpu/native/gemm.h"

#include "support.h"

namespace bellows::cpu::native_test {
namespace {

enum class Layout { Rows, Columns, PaddedRows, PaddedColumns, Spread, SameRow, SameColumn };
constexpr int kLayouts = 7;

Matrix geometry(int64_t rows, int64_t columns, Layout layout) {
  const std::pair<int64_t, int64_t> strides[] = {
      {columns, 1}, {1, rows}, {columns + 131, 1}, {1, rows + 131}, {2 * columns + 1, 2},
      {0, 1},       {1, 0}};
  const auto [row_stride, column_stride] = strides[static_cast<int>(layout)];
  return {nullptr, rows, columns, row_stride, column_stride};
}

int64_t span(const Matrix& matrix) {
  if (matrix.rows == 0 || matrix.columns == 0) return 0;
  return (matrix.rows - 1) * matrix.row_stride + (matrix.columns - 1) * matrix.column_stride + 1;
}

/// The gaps between its elements hold NaN, which spoils any result that uses them.
struct Operand {
  Operand(int64_t rows, int64_t columns, Layout layout, std::mt19937& random)
      : matrix(geometry(rows, columns, layout)), values(span(matrix), NAN) {
    matrix.data = values.data();
    std::uniform_real_distribution<float> distribution(-1, 1);
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) at(i, j) = distribution(random);
    }
  }
  float& at(int64_t i, int64_t j) const {
    return values[i * matrix.row_stride + j * matrix.column_stride];
  }

  Matrix matrix;
  Fenced<float> values;
};

void check_every_entry_point(const Operand& left, const Operand& right) {
  const int64_t rows = left.matrix.rows;
  const int64_t depth = left.matrix.columns;
  const int64_t columns = right.matrix.columns;
  SCOPED_TRACE(testing::Message() << rows << " x " << depth << " x " << columns << ", strides "
                                  << left.matrix.row_stride << " " << left.matrix.column_stride
                                  << " and " << right.matrix.row_stride << " "
                                  << right.matrix.column_stride);
  const Fenced<float> plain(rows * columns, NAN);
  const Fenced<float> added(rows * columns, 1);
  const Fenced<float> parallel(rows * columns, NAN);
  const Fenced<float> prepacked(rows * columns, NAN);
  const Fenced<float> packed((packed_size(depth, columns) + 15) / 16 * 16, NAN);
  multiply(left.matrix, right.matrix, plain.data(), false);
  multiply(left.matrix, right.matrix, added.data(), true);
  const Fenced<float> added_to_zero(rows * columns, 0);
  multiply(left.matrix, right.matrix, added_to_zero.data(), true);
  multiply_in_parallel(left.matrix, right.matrix, parallel.data());
  pack_right(right.matrix, packed.data());
  multiply_packed(left.matrix, packed_matrix(packed.data(), depth, columns),
                  {prepacked.data(), columns, false});

  for (int64_t place = 0; place < rows * columns; ++place) {
    ASSERT_PRED3(is_close, added[place], 1 + added_to_zero[place], 0) << "added in parts";
    double sum = 0;
    double magnitude = 1;
    for (int64_t p = 0; p < depth; ++p) {
      const double term = double{left.at(place / columns, p)} * right.at(p, place % columns);
      sum += term;
      magnitude += std::abs(term);
    }
    // Equal terms, which a zero stride gives, round the same way at each step.
    const bool repeats = left.matrix.column_stride == 0 && right.matrix.row_stride == 0;
    const double tolerance = magnitude * (repeats ? 256 * 0x1p-24 : 1e-6);
    ASSERT_PRED3(is_close, plain[place], sum, tolerance) << place;
    ASSERT_PRED3(is_close, added[place], sum + 1, tolerance) << place;
    ASSERT_PRED3(is_close, parallel[place], sum, tolerance) << place;
    ASSERT_PRED3(is_close, prepacked[place], sum, tolerance) << place;
  }
}

class Gemm : public KernelTest {
 protected:
  void check(int64_t rows, int64_t depth, int64_t columns, Layout left, Layout right) {
    const Operand left_operand(rows, depth, left, random);
    check_every_entry_point(left_operand, Operand(depth, columns, right, random));
  }
  void check_dense(int64_t rows, int64_t depth, int64_t columns) {
    for (const Layout left : {Layout::Rows, Layout::Columns}) {
      for (const Layout right : {Layout::Rows, Layout::Columns}) {
        check(rows, depth, columns, left, right);
      }
    }
  }

  std::mt19937 random{1};
};

TEST_P(Gemm, CoversEveryTileShape) {
  for (int rows = 1; rows <= 9; ++rows) {
    for (int columns = 1; columns <= 66; ++columns) {
      check(rows, 3, columns, Layout::Rows, Layout::Rows);
    }
  }
}

TEST_P(Gemm, TakesAnyStridesAndExtents) {
  constexpr int64_t kExtents[] = {0, 1, 2, 3, 4, 7, 8, 13, 16, 33, 50, 64, 81, 140};
  const auto extent = [&] { return kExtents[random() % std::size(kExtents)]; };
  for (int i = 0; i < 20 * kLayouts * kLayouts; ++i) {
    const int64_t extents[] = {extent(), extent(), extent()};
    check(extents[0], extents[1], extents[2], static_cast<Layout>(i % kLayouts),
          static_cast<Layout>(i / kLayouts % kLayouts));
  }
}

TEST_P(Gemm, SplitsIntoBlocksAndThreads) {
  const Threads threads(3);
  check_dense(26, 270, 1030);
  check_dense(200, 260, 70);
  check_dense(1100, 70, 3);
  check_dense(1, 300, 1100);
  check_dense(8, 300, 500);
  check_dense(20, 4200, 4);
  check_dense(3, 4200, 20);
}

TEST_P(Gemm, SumsLongExtentsInBlocks) {
  // Summed in one run, the terms would stop counting: each is below half an ulp of the first.
  for (const Layout layout : {Layout::Rows, Layout::Columns}) {
    const Operand left(2, 100'000, layout, random);
    const Operand right(100'000, 17, Layout::SameRow, random);
    std::fill(left.values.begin(), left.values.end(), 0x1p-25F);
    std::fill(right.values.begin(), right.values.end(), 1);
    left.at(0, 0) = 1;
    float result[2 * 17];
    multiply(left.matrix, right.matrix, result, false);
    EXPECT_NEAR(result[0], 1 + 100'000 * 0x1p-25, 2e-5);
  }
}

TEST_P(Gemm, PassesOnNanAndInfinity) {
  for (const int64_t rows : {3, 30}) {
    for (const int64_t columns : {3, 37}) {
      for (int layouts = 0; layouts < 4; ++layouts) {
        const Operand left(rows, 67, static_cast<Layout>(layouts % 2), random);
        const Operand right(67, columns, static_cast<Layout>(layouts / 2), random);
        left.at(rows - 1, 66) = INFINITY;
        right.at(66, 0) = 0;
        left.at(0, 5) = 0;
        right.at(5, columns - 1) = NAN;
        check_every_entry_point(left, right);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Native, Gemm, testing::ValuesIn(usable_instruction_sets()));

}  // namespace
}  // namespace bellows::cpu::native_test
