#pragma once

#include "bellows/loops/extents.h"

namespace bellows {

struct BufferPlan {
  DType dtype;
  Extent elements;
  int input = -1;  ///< Its position among the arguments, if it is one.
  bool is_donated = false;
  bool is_output = false;
  /// If it lives within one pipeline, where each thread needs only its current block of it: which
  /// piece of the thread's scratch memory holds that.
  int scratch_slot = -1;
  /// A buffer that dies where this one is born, and whose memory it may overwrite.
  int reuses = -1;
};

/// A value as it lies in a buffer.
struct View {
  int buffer = -1;  ///< -1 for a scalar that is a Parameter or Constant.
  Extent offset = kZero;
  SmallVector<Extent> shape;
  SmallVector<Extent> strides;
};

}  // namespace bellows
