#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <optional>

#include "bellows/ir/dtype.h"
#include "bellows/ir/graph/graph_lock.h"
#include "bellows/support/error.h"

// Crossing between PyTorch and the core.

namespace bellows {

inline constexpr c10::DeviceType kDeviceType = c10::DeviceType::PrivateUse1;

inline c10::Device the_device() { return {kDeviceType, 0}; }

/// Nothing for the dtypes that only the fallback handles.
std::optional<DType> to_dtype(c10::ScalarType type);
c10::ScalarType to_scalar_type(DType dtype);

/// Throws the c10 error that Python shows as the same kind, naming the user's line.
[[noreturn]] void raise_in_torch(const Error& error);

/// Runs `work` under the graph's lock. It must not copy or release a tensor or a storage that
/// Python can see, since that may take Python's lock.
template <typename Work>
auto with_graph(Work&& work) {
  try {
    const GraphLock lock;
    return work();
  } catch (const Error& error) {
    raise_in_torch(error);
  }
}

}  // namespace bellows
