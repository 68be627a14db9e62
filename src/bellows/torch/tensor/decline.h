#pragma once

namespace bellows {

/// What `decline` throws.
struct Declined {};

/// Hands the call to the fallback. That is also how bad arguments are reported: eager's own kernel
/// raises its own error. So a lowering must require all that eager checks.
[[noreturn]] inline void decline() { throw Declined(); }

inline void require(bool condition) {
  if (!condition) [[unlikely]] {
    decline();
  }
}

}  // namespace bellows
