#pragma once

namespace bellows {

/// What `decline` and `require` throw. The texts are literals, and either may be null.
struct Declined {
  /// In a user's words. It completes "aten::foo ran eagerly: ".
  const char* reason = nullptr;
  /// The source of the `require` that failed.
  const char* condition = nullptr;
};

/// Hands the call to the fallback. That is also how bad arguments are reported: eager's own kernel
/// raises its own error. So a lowering must require all that eager checks.
[[noreturn]] inline void decline(const char* reason = nullptr) { throw Declined{reason}; }

inline void require_quoted(const char* source, bool condition, const char* reason = nullptr) {
  if (!condition) [[unlikely]] {
    throw Declined{reason, source};
  }
}

}  // namespace bellows

/// `require(condition)` or `require(condition, reason)` declines unless the condition holds. Give a
/// reason where a valid call can fail it. Otherwise `explain()` quotes the condition, which is why
/// this is a macro.
#define require(...) require_quoted(#__VA_ARGS__, __VA_ARGS__)
