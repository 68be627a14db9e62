#include "bellows/torch/ops/sparse_matrix.h"

#include "bellows/runtime/recording/selections.h"
#include "bellows/torch/ops/places.h"

namespace bellows {
namespace {

Value checked_below(const Value& index, const Size& extent) {
  return checked_index(index, extent, Negatives::Refuse, ErrorKind::Runtime,
                       "a sparse matrix has the index {} where it must be in [0, {})");
}

}  // namespace

SparseMatrix SparseMatrix::of_coordinates(const Value& indices, Value values, Shape shape) {
  Value rows = checked_below(take_at(indices, 0, 0), shape[0]);
  Value columns = checked_below(take_at(indices, 0, 1), shape[1]);
  return {std::move(rows), std::move(columns), std::move(values), std::move(shape)};
}

SparseMatrix SparseMatrix::of_rows(const Value& offsets, const Value& columns, Value values,
                                   Shape shape) {
  const Size entries = values.size(0);
  require_equal(offsets.shape(), {shape[0] + 1});
  require_equal(columns.shape(), {entries});
  require(shape[0] != 0 || entries == 0);
  const Value ends = slice(checked_below(offsets, entries + 1), 0, 1, shape[0]);
  // PyTorch does not validate the offsets either, but bad ones must not lead out of the result.
  Value rows = minimum(segment_of_each(ends, entries), size_value(shape[0] - 1));
  Value valid_columns = checked_below(columns, shape[1]);
  return {std::move(rows), std::move(valid_columns), std::move(values), std::move(shape)};
}

SparseMatrix SparseMatrix::transposed() const {
  return {columns_, rows_, values_, {shape_[1], shape_[0]}};
}

// The gather and the scaling fuse into the scatter, so no row is stored for each entry.
Value SparseMatrix::times(const Value& dense) const {
  require_equal(dense.size(0), shape_[1]);
  const Shape shape = with_size(dense.shape(), 0, shape_[0]);
  const Value terms = take_slices(dense, 0, columns_) * aligned_at(values_, 0, dense.rank());
  return slices_at(shape, 0, rows_).write(zeros(shape, dense.dtype()), terms, Combiner::Sum);
}

Value SparseMatrix::sample(const Value& dense) const {
  require_equal(dense.shape(), shape_);
  return gather(dense, {-1, -1}, {rows_, columns_}, values_.shape());
}

Value SparseMatrix::sample_product(const Value& a, const Value& b) const {
  require(a.rank() == 2 && b.rank() == 2);
  require_equal({a.size(0), a.size(1), b.size(1)}, {shape_[0], b.size(0), shape_[1]});
  const Value terms = take_slices(a, 0, rows_) * take_slices(transpose(b, 0, 1), 0, columns_);
  return reduce(terms, Combiner::Sum, {1});
}

Value SparseMatrix::to_dense() const {
  return scatter(zeros(shape_, values_.dtype()), values_, {-1, -1}, {rows_, columns_},
                 Combiner::Sum, false);
}

}  // namespace bellows
