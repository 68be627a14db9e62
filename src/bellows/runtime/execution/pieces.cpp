#include "bellows/runtime/execution/pieces.h"

#include <algorithm>
#include <functional>

#include "bellows/ir/size/polynomial.h"
#include "bellows/runtime/runtime.h"

namespace bellows {
namespace {

constexpr int64_t kLikelyUnboundedSize = 1024;

double bounded_bytes(const Node& node) {
  double bytes = byte_size(node.dtype);
  for (const Size& size : node.shape) {
    bytes *= static_cast<double>(likely_bound(tight_bound(with_known_values(size))));
  }
  return bytes;
}

// In this form the sum cannot overflow, though a bound may be kUnbounded.
int64_t half_as_much_again(int64_t slot) {
  return slot <= 0 ? 0 : slot + std::min(slot / 2, kUnbounded - slot);
}

}  // namespace

int64_t likely_bound(int64_t bound) { return bound == kUnbounded ? kLikelyUnboundedSize : bound; }

const Schedule& update_schedule(CachedProgram& cached, const Linearized& work) {
  return update_schedule(cached, work.key, work.numbers.slots, [&] {
    std::vector<Recording> recordings;
    recordings.reserve(work.nodes.size());
    for (const auto& node : work.nodes) {
      recordings.push_back({node->sequence, bounded_bytes(*node), node->was_held});
    }
    return recordings;
  });
}

const Schedule& update_schedule(CachedProgram& cached, const Key& key, ArrayRef<int64_t> slots,
                                FunctionRef<std::vector<Recording>()> recordings) {
  if (cached.slot_limits && std::ranges::equal(slots, *cached.slot_limits, std::less_equal())) {
    return cached.schedule;
  }
  if (!cached.slot_limits) cached.slot_limits.emplace(slots.size());
  for (size_t i = 0; i < slots.size(); ++i) {
    int64_t& limit = (*cached.slot_limits)[i];
    limit = std::max(limit, half_as_much_again(slots[i]));
  }

  Schedule schedule = choose_schedule(decode(key), recordings(), runtime().target);
  if (!cached.schedule.follows_recording ||
      schedule.early_pieces.size() > cached.schedule.early_pieces.size()) {
    cached.schedule = std::move(schedule);
  }
  return cached.schedule;
}

std::vector<std::vector<Value>> roots_of_pieces(const Schedule& schedule, const Linearized& work) {
  std::vector<std::vector<Value>> pieces;
  for (const std::vector<int>& instructions : schedule.early_pieces) {
    std::vector<Value>& roots = pieces.emplace_back();
    for (const int id : instructions) roots.emplace_back(Claim<Node>::renew(work.nodes[id]));
  }
  return pieces;
}

}  // namespace bellows
