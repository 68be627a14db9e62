#pragma once

#include <string>

// What eager's kernels do beside computing, for lowerings, which include nothing of PyTorch's.

namespace bellows {

/// `torch.are_deterministic_algorithms_enabled()`.
bool wants_determinism();

/// Whether uninitialized elements must be NaN, or the greatest integer.
bool fills_new_memory();

/// Gives a `UserWarning` when the operator returns, so it is safe under the graph's lock. Call it
/// after the last `require`, or the fallback would warn again.
void warn(const std::string& message);

/// The same, once in the process for each message, unless `torch.set_warn_always` is on.
void warn_once(const std::string& message);

}  // namespace bellows
