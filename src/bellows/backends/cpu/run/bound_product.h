#pragma once

#include "bellows/backends/cpu/native/gemm.h"
#include "bellows/backends/cpu/native/span.h"
#include "bellows/backends/cpu/run/blocking.h"

namespace bellows::cpu {

/// The part of a BoundLaunch that is particular to a matrix product.
class BoundProduct {
 public:
  /// Where the operands and the result would start, were they whole.
  struct Addresses {
    const void* left;
    const void* right;
    float* result;
  };

  BoundProduct(const Launch& launch, Execution& execution, const Blocking& blocking);

  bool is_staged() const { return staged_ != nullptr; }

  /// For a Split::Accumulate, adds to the result unless `overwrites`.
  void run(const Addresses& addresses, Span rows, bool overwrites) const;

  /// Copies some of the rows that a weight's gradient sums over, to `place` among the staged ones.
  void stage(const Addresses& addresses, Span rows, int64_t place) const;
  /// Multiplies the first `rows` staged rows, for one of `parts` tiles of the result.
  void multiply_staged(int64_t rows, int part, int parts, float* result, bool accumulate) const;

 private:
  Matrix left_at(const Addresses& addresses) const;
  StoredMatrix right_at(const Addresses& addresses) const;
  int64_t staged_stride() const;

  const Launch& launch_;
  StoredMatrix left_;
  StoredMatrix right_;
  std::shared_ptr<const void> packed_;
  Memory staged_;  // Each row is the left operand's column, and then the right one's row.
  int64_t left_batch_stride_;
  int64_t right_batch_stride_;
};

}  // namespace bellows::cpu
