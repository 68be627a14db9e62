#pragma once

#include <ATen/core/TensorBase.h>
#include <c10/core/SymNodeImpl.h>

#include <vector>

// Counts in places that PyTorch prepares only for tracing, where they would give a wrong value or
// an obscure error.

namespace c10 {
struct IValue;
class OperatorHandle;
}  // namespace c10

namespace bellows {

/// In `tensor * count`, PyTorch passes a CPU tensor with a made-up value in place of the count.
/// This ties the real number to that placeholder, and makes any operator that gets it come to the
/// device.
void mark_placeholder(const at::TensorBase& placeholder, c10::SymNode number);

/// Replaces the placeholders among an operator's arguments. If it has no other business with the
/// device, also runs it with their values, and returns true.
bool resolve_placeholders(const c10::OperatorHandle& op, std::vector<c10::IValue>* stack);

/// Many kernels refuse symbols in a list of sizes, as in `torch.zeros(count)` on the CPU.
void register_size_list_guard();

/// From now on, this thread's calls of such kernels get the values. Call when it first holds a
/// count.
void guard_size_lists_on_this_thread();

}  // namespace bellows
