#pragma once

#include <vector>

#include "bellows/torch/lowering/lowering.h"

namespace c10 {
struct FunctionSchema;
}

namespace bellows {

/// A lowering, bound to one overload of an operator.
struct LoweredOperator {
  LoweredOperator(Lowering lowering, const c10::FunctionSchema& schema, bool is_pointwise);

  Lowering lowering;
  /// For calls with a complex argument. May be null.
  Lowering complex_lowering = nullptr;
  const c10::FunctionSchema* schema;
  uint64_t name_hash;
  int arguments;
  int inputs;  ///< The arguments that come before those of `out=`.
  /// For each return, the argument that is written and returned, or -1 for a new tensor.
  Dims destinations;
  /// Returns that are integers. They mean something only to other devices' kernels, and are 0.
  Dims unused_numbers;
  bool returns_list;
  /// Its in-place form may read the very elements that it writes.
  bool is_pointwise;
  /// As `addmm` does, whose `out=` tensor may therefore be `self`.
  bool adds_to_self = false;
  /// A factory's `out=` tensor is passed on in the place of the dtype.
  bool reads_dtype_of_out = false;
  int dtype_argument = -1;
  int device_argument = -1;
  int layout_argument = -1;
};

/// Records a call, and replaces its arguments on the stack with its results. Returns false, with
/// nothing changed but `why`, if the lowering declines.
bool try_lowering(const LoweredOperator& op, std::vector<c10::IValue>& stack, Declined& why);

/// Queues a write of the lowering that is running on this thread.
void write_on_success(c10::TensorImpl& tensor, const Value& value, const Value& imaginary = {});

}  // namespace bellows
