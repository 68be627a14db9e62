#include "bellows/backends/cpu/run/bound_product.h"

#include <cmath>

#include "bellows/backends/cpu/native/matrix.h"
#include "bellows/backends/cpu/native/zero_rows.h"
#include "bellows/backends/cpu/plan/routine_splits.h"
#include "bellows/backends/cpu/run/kept_weight.h"

namespace bellows::cpu {
namespace {

/// The last two dimensions, with no address.
StoredMatrix geometry_of(const View& view, Execution& execution) {
  const size_t row = view.shape.size() - 2;
  return {nullptr,
          execution.buffer(view.buffer).dtype,
          execution.size(view.shape[row]),
          execution.size(view.shape[row + 1]),
          execution.size(view.strides[row]),
          execution.size(view.strides[row + 1])};
}

}  // namespace

BoundProduct::BoundProduct(const Launch& launch, Execution& execution, const Blocking& blocking)
    : launch_(launch),
      left_(geometry_of(launch.views[0], execution)),
      right_(geometry_of(launch.views[1], execution)),
      left_batch_stride_(execution.size(launch.views[0].strides[0])),
      right_batch_stride_(execution.size(launch.views[1].strides[0])) {
  if (packs_weight(launch)) {
    right_.data = execution.resolve(launch.views[1]).data;
    KeptWeight kept(launch.views[1], execution);
    packed_ = prepare_weight(&kept, {}, packed_size(right_.rows, right_.columns),
                             [&](float* packed) { pack_right(right_, packed); });
  } else if (cpu::is_staged(launch, execution, blocking.threads)) {
    const int64_t rows = blocking.threads * blocking.block_rows * (right_.rows / blocking.rows);
    staged_ = allocate(rows * staged_stride() * int64_t{sizeof(float)});
  }
}

Matrix BoundProduct::left_at(const Addresses& addresses) const {
  StoredMatrix left = left_;
  left.data = addresses.left;
  return as_floats(left);
}

StoredMatrix BoundProduct::right_at(const Addresses& addresses) const {
  StoredMatrix right = right_;
  right.data = addresses.right;
  return right;
}

void BoundProduct::run(const Addresses& addresses, Span rows, bool overwrites) const {
  const Matrix left = left_at(addresses);
  const StoredMatrix right = right_at(addresses);
  const int64_t columns = right.columns;
  if (launch_.split == Split::Accumulate) {
    skip_zero_terms(columns_of(left, rows.begin, rows.size()),
                    rows_of(right, rows.begin, rows.size()),
                    [&](const Matrix& first, const StoredMatrix& second) {
                      multiply(first, second, addresses.result, !overwrites);
                    });
  } else if (launch_.splits_columns) {
    multiply_into(left, columns_of(right, rows.begin, rows.size()),
                  {addresses.result + rows.begin, columns, false});
  } else if (packed_) {
    const PackedMatrix weight =
        packed_matrix(static_cast<const float*>(packed_.get()), right.rows, columns);
    skip_zero_rows(rows_of(left, rows.begin, rows.size()), columns,
                   addresses.result + rows.begin * columns, [&](const Matrix& kept, float* result) {
                     multiply_packed(kept, weight, {result, columns, false});
                   });
  } else {
    multiply_batch(shifted(left, rows.begin * left_batch_stride_),
                   shifted(right, rows.begin * right_batch_stride_),
                   {rows.size(), left_batch_stride_, right_batch_stride_},
                   addresses.result + rows.begin * left.rows * columns);
  }
}

int64_t BoundProduct::staged_stride() const { return spread_stride(left_.rows + right_.columns); }

void BoundProduct::stage(const Addresses& addresses, Span rows, int64_t place) const {
  const int64_t stride = staged_stride();
  float* first = static_cast<float*>(staged_.get()) + place * stride;
  kernels().copy(rows_of(transposed(left_at(addresses)), rows.begin, rows.size()), first, stride);
  kernels().copy(rows_of(right_at(addresses), rows.begin, rows.size()), first + left_.rows, stride);
}

void BoundProduct::multiply_staged(int64_t rows, int part, int parts, float* result,
                                   bool accumulate) const {
  const double aspect = static_cast<double>(right_.columns) / static_cast<double>(left_.rows);
  int across = std::clamp(static_cast<int>(std::lround(std::sqrt(parts * aspect))), 1, parts);
  while (parts % across != 0) --across;
  const int64_t height = round_up(divide_up(left_.rows, parts / across), 6);
  const int64_t width = round_up(divide_up(right_.columns, across), 16);
  const int64_t row = part / across * height;
  const int64_t column = part % across * width;
  if (row >= left_.rows || column >= right_.columns) return;
  const auto* staged = static_cast<const float*>(staged_.get());
  const Matrix left = transposed(row_major(staged, rows, left_.rows, staged_stride()));
  const Matrix right = row_major(staged + left_.rows, rows, right_.columns, staged_stride());
  multiply_into(rows_of(left, row, height), columns_of(right, column, width),
                target_at({result, right_.columns, accumulate}, row, column));
}

}  // namespace bellows::cpu
