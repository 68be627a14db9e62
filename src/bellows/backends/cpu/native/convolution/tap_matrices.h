#pragma once

#include "bellows/backends/cpu/native/convolution/convolution.h"
#include "bellows/backends/cpu/native/gemm.h"

namespace bellows::cpu {

/// A dense convolution's weight as one matrix for each tap, by which pixels are multiplied.
class TapMatrices {
 public:
  /// Each matrix is [channels, filters], or [filters, channels] for the input's gradient.
  TapMatrices(const Convolution& problem, const ConvolutionWeight& weight, bool is_transposed);

  int64_t depth() const { return first_.rows; }
  int64_t columns() const { return first_.columns; }

  /// Some rows and one panel's columns of all the matrices, as [rows, taps, `width`] in float32.
  struct Block {
    const float* data;
    Span rows;
    Span columns;
    int64_t width;
  };

  /// Lays the weight out in `floats` floats, on several threads, unless its cache has that.
  /// `form` tells layouts apart.
  std::shared_ptr<const void> prepare(ArrayRef<int64_t> form, int64_t floats,
                                      FunctionRef<void(const Block&, float*)> write) const;

 private:
  void read(Span rows, Span columns, int64_t width, float* block) const;

  StoredMatrix first_;
  int64_t taps_;
  int64_t tap_stride_;
  WeightCache* cache_;
};

}  // namespace bellows::cpu
