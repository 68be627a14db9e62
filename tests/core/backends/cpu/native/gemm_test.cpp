#include "bellows/backends/cpu/native/gemm.h"

#include "bellows/backends/cpu/native/zero_rows.h"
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

void check_every_entry_point(const Operand& left, const Operand& right, DType dtype = DType::F32) {
  const Narrowed narrowed(right.values, dtype);
  StoredMatrix stored = right.matrix;
  stored.data = narrowed.data();
  stored.dtype = dtype;
  const int64_t rows = left.matrix.rows;
  const int64_t depth = left.matrix.columns;
  const int64_t columns = right.matrix.columns;
  SCOPED_TRACE(testing::Message() << rows << " x " << depth << " x " << columns << ", strides "
                                  << left.matrix.row_stride << " " << left.matrix.column_stride
                                  << " and " << right.matrix.row_stride << " "
                                  << right.matrix.column_stride << ", " << name_of(dtype));
  const Fenced<float> plain(rows * columns, NAN);
  const Fenced<float> added(rows * columns, 1);
  const Fenced<float> parallel(rows * columns, NAN);
  const Fenced<float> prepacked(rows * columns, NAN);
  const Fenced<float> packed((packed_size(depth, columns) + 15) / 16 * 16, NAN);
  multiply(left.matrix, stored, plain.data(), false);
  multiply(left.matrix, stored, added.data(), true);
  const Fenced<float> added_to_zero(rows * columns, 0);
  multiply(left.matrix, stored, added_to_zero.data(), true);
  multiply_in_parallel(left.matrix, stored, parallel.data());
  pack_right(stored, packed.data());
  multiply_packed(left.matrix, packed_matrix(packed.data(), depth, columns),
                  {prepacked.data(), columns, false});
  const Fenced<float> kept(rows * columns, NAN);
  if (packs_in_parallel(left.matrix, stored)) {
    multiply_in_parallel(left.matrix, packed_matrix(packed.data(), depth, columns), kept.data());
    ASSERT_EQ(std::memcmp(kept.data(), parallel.data(), kept.size() * sizeof(float)), 0);
  }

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

  void check_narrow(int64_t rows, int64_t depth, int64_t columns, Layout layout, DType dtype) {
    const Operand left(rows, depth, Layout::Rows, random);
    const Operand right(depth, columns, layout, random);
    for (float& value : right.values) {
      const double scaled = dtype == DType::I8 ? std::floor(128 * value) : value;
      value = static_cast<float>(bits_to_double(to_bits(scaled, dtype), dtype));
    }
    check_every_entry_point(left, right, dtype);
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

TEST_P(Gemm, ReadsNarrowOperandsWithAnyStrides) {
  constexpr int64_t kExtents[] = {0, 1, 2, 5, 8, 17, 33, 64, 81, 140};
  const auto extent = [&] { return kExtents[random() % std::size(kExtents)]; };
  for (const DType dtype : kNarrowDTypes) {
    for (int i = 0; i < 12 * kLayouts; ++i) {
      const int64_t extents[] = {extent(), extent(), extent()};
      check_narrow(extents[0], extents[1], extents[2], static_cast<Layout>(i % kLayouts), dtype);
    }
  }
}

TEST_P(Gemm, SplitsNarrowOperandsIntoBlocksAndThreads) {
  const Threads threads(3);
  for (const DType dtype : kNarrowDTypes) {
    for (const Layout layout : {Layout::Rows, Layout::Columns}) {
      check_narrow(1, 300, 1100, layout, dtype);
      check_narrow(30, 270, 200, layout, dtype);
      check_narrow(3, 4200, 20, layout, dtype);
    }
  }
}

TEST_P(Gemm, WidensEachNarrowNumberExactly) {
  constexpr float kOne = 1;
  for (const DType dtype : kNarrowDTypes) {
    const int width = byte_size(dtype);
    const int64_t count = int64_t{1} << (8 * width);
    const Fenced<char> all(count * width, 0);
    for (int64_t bits = 0; bits < count; ++bits) std::memcpy(&all[bits * width], &bits, width);
    const Fenced<float> result(count, NAN);
    multiply({&kOne, 1, 1, 1, 1}, {all.data(), dtype, 1, count, count, 1}, result.data(), false);
    for (int64_t bits = 0; bits < count; ++bits) {
      ASSERT_PRED3(is_close, result[bits], bits_to_double(bits, dtype), 0) << name_of(dtype);
    }
  }
}

/// Operands of small integers, where two rows in three of `sparse` are zeros.
class ZeroRows : public KernelTest {
 protected:
  static constexpr int64_t kRows = 90;
  static constexpr int64_t kWidth = 130;

  ZeroRows() {
    for (const Operand* operand : {&sparse, &dense, &weight})
      fill_with_integers(operand->values, random);
    for (int64_t row = 0; row < kRows; ++row) {
      if (row % 3 != 1) std::fill_n(&sparse.at(row, 0), kWidth, row % 2 == 0 ? 0.0F : -0.0F);
    }
    // Only its last element tells this row from the others.
    sparse.at(6, kWidth - 1) = 1;
  }

  static void expect_product(const Fenced<float>& actual, const Matrix& left, const Matrix& right) {
    const Fenced<float> expected(actual.size(), NAN);
    multiply(left, right, expected.data(), false);
    for (int64_t i = 0; i < actual.size(); ++i) ASSERT_PRED3(is_close, actual[i], expected[i], 0);
  }

  /// Returns the rows that were multiplied.
  int64_t check_rows(const Operand& left) const {
    const Fenced<float> result(kRows * kWidth, NAN);
    int64_t rows = 0;
    skip_zero_rows(left.matrix, kWidth, result.data(), [&](const Matrix& kept, float* products) {
      rows += kept.rows;
      multiply(kept, weight.matrix, products, false);
    });
    expect_product(result, left.matrix, weight.matrix);
    return rows;
  }

  /// Returns the terms that were summed.
  static int64_t check_terms(const Operand& first, const Operand& second) {
    const Matrix left{first.matrix.data, kWidth, kRows, 1, kWidth};
    const Fenced<float> result(kWidth * kWidth, NAN);
    int64_t terms = 0;
    skip_zero_terms(left, second.matrix, [&](const Matrix& a, const StoredMatrix& b) {
      terms += a.columns;
      multiply(a, b, result.data(), false);
    });
    expect_product(result, left, second.matrix);
    return terms;
  }

  std::mt19937 random{1};
  Operand sparse{kRows, kWidth, Layout::Rows, random};
  Operand dense{kRows, kWidth, Layout::Rows, random};
  Operand weight{kWidth, kWidth, Layout::Rows, random};
};

TEST_P(ZeroRows, AreLeftOutOfAProduct) {
  EXPECT_EQ(check_rows(dense), kRows);
  EXPECT_EQ(check_rows(sparse), kRows / 3 + 2);
  EXPECT_EQ(check_terms(dense, dense), kRows);
  EXPECT_EQ(check_terms(sparse, dense), kRows / 3 + 1);
  EXPECT_EQ(check_terms(dense, sparse), kRows / 3 + 1);
}

TEST_P(ZeroRows, MayBeAllRows) {
  std::ranges::fill(sparse.values, 0.0F);
  EXPECT_EQ(check_rows(sparse), 1);
  EXPECT_EQ(check_terms(sparse, dense), 0);
}

TEST_P(ZeroRows, StillMeetNanAndInfinity) {
  weight.at(3, 5) = dense.at(0, kWidth - 1) = INFINITY;
  weight.at(kWidth - 1, 70) = dense.at(3, 64) = NAN;
  EXPECT_EQ(check_rows(sparse), kRows / 3 + 2);
  EXPECT_EQ(check_terms(sparse, dense), kRows / 3 + 3);
  EXPECT_EQ(check_terms(dense, sparse), kRows / 3 + 3);
}

INSTANTIATE_TEST_SUITE_P(Native, ZeroRows, testing::ValuesIn(usable_instruction_sets()));
INSTANTIATE_TEST_SUITE_P(Native, Gemm, testing::ValuesIn(usable_instruction_sets()));

}  // namespace
}  // namespace bellows::cpu::native_test
