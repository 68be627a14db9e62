#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "bellows/support/containers.h"

namespace c10 {
struct IValue;
class OperatorHandle;
}  // namespace c10

namespace bellows {

struct Declined;

/// Computes an operator's arguments and runs its CPU kernel on them, at once and with no copy.
void run_fallback(const c10::OperatorHandle& op, std::vector<c10::IValue>* stack);

/// The same for a call that a lowering has declined.
void run_declined(const c10::OperatorHandle& op, std::vector<c10::IValue>* stack,
                  const Declined& why);

/// Raises under `strict()`. It comes before anything is computed for a fallback.
void forbid_fallback_if_strict(const std::string& cause);

/// Runs a kernel of the CPU, and reports it and its time to the counters and to `explain()`.
void run_as_fallback(const std::string& cause, FunctionRef<void()> kernel);

/// Replaces the symbolic numbers among the last `count` values of a stack with their values.
void force_numbers(std::vector<c10::IValue>& stack, size_t count);

}  // namespace bellows
