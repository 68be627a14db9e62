#pragma once

#include <ATen/core/TensorBase.h>

#include "bellows/ir/graph/node.h"
#include "bellows/ir/size/geometry.h"

// Tensors on the device. One with static sizes is a stock TensorImpl; a subclass holds symbolic
// ones. The caller holds the graph's lock.

namespace bellows {

inline bool is_on_device(const c10::TensorImpl& tensor) { return tensor.is_privateuseone(); }

inline c10::TensorImpl& impl_of(const at::TensorBase& tensor) {
  return *tensor.unsafeGetTensorImpl();
}

inline const c10::StorageImpl& storage_of(const c10::TensorImpl& tensor) {
  return *tensor.unsafe_storage().unsafeGetStorageImpl();
}

/// Null for a tensor with static sizes. Needs no lock.
const Geometry* symbolic_geometry(const c10::TensorImpl& tensor);

Geometry geometry_of(const c10::TensorImpl& tensor);

/// Symbolic sizes are forced if the tensor is of the stock class.
void set_geometry(c10::TensorImpl& tensor, const Geometry& geometry);

/// Forces a tensor's sizes and makes them plain, for code that knows nothing else.
void make_static(c10::TensorImpl& tensor);

at::TensorBase tensor_over(c10::Storage storage, caffe2::TypeMeta dtype, const Geometry& geometry);

/// A tensor over the storage of `base`. It is an inference tensor if `base` is, in any mode.
at::TensorBase view_of(const c10::TensorImpl& base, c10::Storage storage, const Geometry& geometry);

/// A new tensor that holds `value`, with its dimensions in `order` from the outermost in memory.
at::TensorBase new_tensor(const Value& value, ArrayRef<int> order = {});

/// The tensor's dtype must be one that the graph has, here and below. Its storage's contents pass
/// `through` a function, if one is given.
Value read(const c10::TensorImpl& tensor, Value (*through)(const Value&) = nullptr);

/// The storage's value after writing to a tensor. Changes nothing.
Value written(const c10::TensorImpl& tensor, const Value& value);

}  // namespace bellows
