#pragma once

#include <cstddef>
#include <vector>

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

/// Replaces the symbolic numbers among the last `count` values of a stack with their values.
void force_numbers(std::vector<c10::IValue>& stack, size_t count);

}  // namespace bellows
