#pragma once

#include "bellows/ir/graph/node.h"

namespace bellows {

/// A sparse matrix as a list of entries, in any order. Those that share a place add up.
class SparseMatrix {
 public:
  /// From COO's `indices`, of shape [2, entries].
  static SparseMatrix of_coordinates(const Value& indices, Value values, Shape shape);
  /// From CSR's `crow_indices` and `col_indices`.
  static SparseMatrix of_rows(const Value& offsets, const Value& columns, Value values,
                              Shape shape);

  const Shape& shape() const { return shape_; }
  const Value& values() const { return values_; }
  SparseMatrix transposed() const;

  /// The product with a dense matrix or vector.
  Value times(const Value& dense) const;
  /// The elements of a dense matrix at the entries' places.
  Value sample(const Value& dense) const;
  /// The same for the product of two, which is not computed anywhere else.
  Value sample_product(const Value& a, const Value& b) const;
  Value to_dense() const;

 private:
  SparseMatrix(Value rows, Value columns, Value values, Shape shape)
      : rows_(std::move(rows)),
        columns_(std::move(columns)),
        values_(std::move(values)),
        shape_(std::move(shape)) {}

  Value rows_;
  Value columns_;
  Value values_;
  Shape shape_;
};

}  // namespace bellows
