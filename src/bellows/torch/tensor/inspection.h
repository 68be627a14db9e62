#pragma once

#include <ATen/core/TensorBase.h>

#include <string>

#include "bellows/runtime/execution/linearize.h"

// Looking at pending work without running it. The caller holds the graph's lock.

namespace bellows {

/// As in `f32[<=10,2]`.
std::string bounded_shape(const at::TensorBase& tensor);

/// The pending computation of tensors on the device.
Linearized pending_work(ArrayRef<const c10::TensorImpl*> tensors);

}  // namespace bellows
