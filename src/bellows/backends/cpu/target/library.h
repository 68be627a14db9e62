#pragma once

#include "bellows/backends/cpu/target/tile_kernel.h"
#include "bellows/ir/attrs.h"
#include "bellows/ir/dtype.h"
#include "bellows/support/containers.h"
#include "bellows/support/memory/memory.h"

namespace bellows::cpu {

struct StridedData {
  const void* data;
  SmallVector<int64_t, 5> shape;
  SmallVector<int64_t, 5> strides;
};

/// The tuned routines inside libtorch: products and convolutions in F64, and grouped convolutions.
class Library {
 public:
  virtual ~Library() = default;
  /// Computes a primitive, and returns its dense row-major result. No extent is zero.
  virtual Memory run(Prim prim, DType dtype, const Attrs& attrs, ArrayRef<StridedData> operands,
                     ArrayRef<int64_t> shape) = 0;

  /// Null where the processor has no instructions for bfloat16.
  virtual const TileKernel* tile_kernel() = 0;
};

}  // namespace bellows::cpu
