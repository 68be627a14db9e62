#pragma once

#include <string_view>
#include <vector>

namespace c10 {
struct IValue;
class OperatorHandle;
}  // namespace c10

namespace bellows {

using BoxedFunction = void (*)(const c10::OperatorHandle& op, std::vector<c10::IValue>* stack);

/// The kernel of an operator that deals in storages or crosses to the host, by ATen's name. It runs
/// when there is no lowering, or that declines. Null for all other operators.
BoxedFunction find_memory_operator(std::string_view name);

}  // namespace bellows
