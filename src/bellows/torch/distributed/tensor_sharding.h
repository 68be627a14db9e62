#pragma once

#include <ATen/core/TensorBase.h>

#include <optional>
#include <vector>

#include "bellows/runtime/sharding.h"

// Spreading tensors over the devices of one process. The caller holds the graph's lock.

namespace bellows {

/// A tensor that is all of its storage keeps the sharding through later writes. Any other has it
/// only for its present elements. True if the storage had no mark before.
bool mark_sharding(const c10::TensorImpl& tensor, const Sharding& sharding);

/// Gives each device all of the tensor, and leaves its later values to the compiler.
void clear_sharding(const c10::TensorImpl& tensor);

/// The tensor's mark, or else the tiles that the compiler gave it. Evaluates nothing.
std::optional<Sharding> sharding_of(const c10::TensorImpl& tensor);

/// Computes a tensor, and copies what each device holds. It must be contiguous, and all of its
/// storage.
std::vector<DeviceShard> read_shards(const c10::TensorImpl& tensor);

}  // namespace bellows
