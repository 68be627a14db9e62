#include "bellows/backends/cpu/native/zero_rows.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numbers>

#include "bellows/backends/cpu/native/matrix.h"
#include "bellows/backends/cpu/native/scratch.h"
#include "bellows/support/threads.h"

namespace bellows::cpu {
namespace {

using RowList = SmallVector<int64_t, 128>;

constexpr uint32_t kExponentBits = 0x7F800000;

// A group of floats at a time, which vectorizes and still ends early.
template <typename Test>
bool holds_for_row(const Matrix& matrix, int64_t row, Test fails) {
  constexpr int64_t kGroup = 64;
  const float* data = matrix.data + row * matrix.row_stride;
  for (int64_t first = 0; first < matrix.columns; first += kGroup) {
    uint32_t failures = 0;
    for (int64_t i = first, end = std::min(first + kGroup, matrix.columns); i < end; ++i) {
      failures |= fails(std::bit_cast<uint32_t>(data[i]));
    }
    if (failures) return false;
  }
  return true;
}

bool is_zero_row(const Matrix& matrix, int64_t row) {
  return matrix.data[row * matrix.row_stride] == 0 &&
         holds_for_row(matrix, row, [](uint32_t bits) { return bits << 1; });
}

bool is_finite_row(const Matrix& matrix, int64_t row) {
  return holds_for_row(matrix, row, [](uint32_t bits) -> uint32_t {
    return (bits & kExponentBits) == kExponentBits;
  });
}

/// How many rows must drop out before the multiplications that they save repay copying the others.
int64_t rows_worth_skipping(int64_t rows, int64_t depth, int64_t columns) {
  constexpr int64_t kCostOfCopy = 16;
  if (rows <= kFewRows || depth == 0 || columns == 0) return rows;
  return 2 + rows * kCostOfCopy / depth + rows * kCostOfCopy / columns;
}

// A sample is all that a dense product pays. It takes whole rows, since after a ReLU half of all
// elements are zero, and steps by the golden ratio, which no length of sequence is in step with.
bool may_have_zero_rows(const Matrix& matrix, int64_t wanted) {
  if (wanted >= matrix.rows || matrix.column_stride != 1) return false;
  const int64_t sampled = std::min<int64_t>(4 * matrix.rows / wanted, 32);
  const auto rows = static_cast<double>(matrix.rows);
  int64_t zeros = 0;
  double place = 0;
  for (int64_t i = 0; i < sampled; ++i) {
    zeros += is_zero_row(matrix, static_cast<int64_t>(place * rows));
    place += std::numbers::phi - 1;
    if (place >= 1) place -= 1;
  }
  return 2 * zeros * matrix.rows >= wanted * sampled;
}

template <typename Visit>
void for_each_row(int64_t rows, int64_t columns, Visit visit) {
  share_out(threads_for_multiplications(8 * static_cast<double>(rows * columns)), rows, visit);
}

/// A copy of some rows.
class Gathered {
 public:
  Gathered(const Matrix& source, ArrayRef<int64_t> rows)
      : data_(count_of(rows) * spread_stride(source.columns)),
        matrix_(row_major(data_.data(), count_of(rows), source.columns,
                          spread_stride(source.columns))) {
    for_each_row(matrix_.rows, matrix_.columns, [&](int64_t i) {
      kernels().copy(rows_of(source, rows[i], 1), data_.data() + i * matrix_.row_stride, 0);
    });
  }

  const Matrix& matrix() const { return matrix_; }

 private:
  Scratch<float> data_;
  Matrix matrix_;
};

}  // namespace

// One row of zeros stays in the product, and its result serves for all of them.
void skip_zero_rows(const Matrix& left, int64_t columns, float* result,
                    FunctionRef<void(const Matrix&, float*)> multiply) {
  const int64_t wanted = rows_worth_skipping(left.rows, left.columns, columns);
  if (!may_have_zero_rows(left, wanted)) return multiply(left, result);
  RowList kept;
  RowList places;
  int64_t place_of_zeros = -1;
  for (int64_t row = 0; row < left.rows; ++row) {
    const bool is_zero = is_zero_row(left, row);
    if (is_zero && place_of_zeros >= 0) {
      places.push_back(place_of_zeros);
      continue;
    }
    if (is_zero) place_of_zeros = count_of(kept);
    places.push_back(count_of(kept));
    kept.push_back(row);
  }
  if (left.rows - count_of(kept) < wanted) return multiply(left, result);
  const Scratch<float> products(count_of(kept) * columns);
  multiply(Gathered(left, kept).matrix(), products.data());
  for_each_row(left.rows, columns, [&](int64_t row) {
    std::memcpy(result + row * columns, products.data() + places[row] * columns,
                columns * sizeof(float));
  });
}

void skip_zero_terms(const Matrix& left, const StoredMatrix& right,
                     FunctionRef<void(const Matrix&, const StoredMatrix&)> multiply) {
  const Matrix first = transposed(left);
  if (right.dtype != DType::F32 || first.column_stride != 1 || right.column_stride != 1) {
    return multiply(left, right);
  }
  const Matrix second = as_floats(right);
  const int64_t wanted = rows_worth_skipping(first.rows, first.columns, second.columns);
  if (!may_have_zero_rows(first, wanted) && !may_have_zero_rows(second, wanted)) {
    return multiply(left, right);
  }
  RowList kept;
  for (int64_t row = 0; row < first.rows; ++row) {
    const bool adds_nothing = (is_zero_row(first, row) && is_finite_row(second, row)) ||
                              (is_zero_row(second, row) && is_finite_row(first, row));
    if (!adds_nothing) kept.push_back(row);
  }
  if (first.rows - count_of(kept) < wanted) return multiply(left, right);
  multiply(transposed(Gathered(first, kept).matrix()), Gathered(second, kept).matrix());
}

}  // namespace bellows::cpu
