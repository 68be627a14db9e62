#pragma once

#include <cstddef>
#include <vector>

namespace c10 {
struct IValue;
class OperatorHandle;
}  // namespace c10

namespace bellows {

/// Computes an operator's arguments and runs its CPU kernel on them, at once and with no copy.
void run_fallback(const c10::OperatorHandle& op, std::vector<c10::IValue>* stack);

/// Replaces the symbolic numbers among the last `count` values of a stack with their values.
void force_numbers(std::vector<c10::IValue>& stack, size_t count);

}  // namespace bellows
