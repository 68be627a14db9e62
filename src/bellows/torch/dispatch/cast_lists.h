#pragma once

#include <cstdint>
#include <optional>

namespace c10 {
class OperatorHandle;
}  // namespace c10

// Which of ATen's operators autocast casts, and to what. No policy means that nothing is cast.

namespace bellows {

enum class CastPolicy : uint8_t {
  Narrow,     ///< To autocast's dtype.
  Float,      ///< To float32.
  Widest,     ///< To float32 if any argument has it, and otherwise to autocast's dtype.
  LikeFirst,  ///< The same, but only the first argument counts.
};

std::optional<CastPolicy> cpu_cast_policy(const c10::OperatorHandle& op);

/// Gives the dtypes that PyTorch/XLA gives.
std::optional<CastPolicy> xla_cast_policy(const c10::OperatorHandle& op);

}  // namespace bellows
