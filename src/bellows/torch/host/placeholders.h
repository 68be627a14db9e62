#pragma once

#include <ATen/core/TensorBase.h>
#include <c10/core/SymNodeImpl.h>

#include <vector>

// PyTorch expects a count as an operand only while tracing, and would otherwise give a wrong value.

namespace c10 {
struct IValue;
class OperatorHandle;
}  // namespace c10

namespace bellows {

/// In `tensor * count`, PyTorch passes a CPU tensor with a made-up value in place of the count.
/// This ties the real number to that placeholder, and sends any operator on it to the device.
void mark_placeholder(const at::TensorBase& placeholder, c10::SymNode number);

/// Replaces the placeholders among an operator's arguments. If it has no other business with the
/// device, also runs it with their values, and returns true.
bool resolve_placeholders(const c10::OperatorHandle& op, std::vector<c10::IValue>* stack);

/// Whether an argument is the device, or a tensor on it.
bool is_for_device(const c10::IValue& value);

}  // namespace bellows
