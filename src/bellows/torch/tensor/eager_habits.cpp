#include "bellows/torch/tensor/eager_habits.h"

#include <ATen/Context.h>

#include <set>

#include "bellows/ir/graph/graph_lock.h"

namespace bellows {

bool wants_determinism() { return at::globalContext().deterministicAlgorithms(); }

bool fills_new_memory() {
  return wants_determinism() && at::globalContext().deterministicFillUninitializedMemory();
}

void warn(const std::string& message) { TORCH_WARN(message); }

void warn_once(const std::string& message) {
  static auto* given = new std::set<std::string>();
  const GraphLock lock;
  if (c10::WarningUtils::get_warnAlways() || given->insert(message).second) warn(message);
}

}  // namespace bellows
