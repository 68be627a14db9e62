#include "bellows/runtime/execution/arrival.h"

#include <llvm/ADT/DenseSet.h>

#include <algorithm>
#include <atomic>

#include "bellows/ir/graph/graph_unlock.h"

namespace bellows {
namespace {

std::atomic<int64_t> living_arrivals{0};

bool collide(const UsedBytes& a, const UsedBytes& b) {
  return (a.is_written || b.is_written) && a.begin < b.end && b.begin < a.end;
}

}  // namespace

Arrival::Arrival(Memory memory) : memory_(std::make_shared<Memory>(std::move(memory))) {
  living_arrivals.fetch_add(1, std::memory_order_relaxed);
}

Arrival::~Arrival() { living_arrivals.fetch_sub(1, std::memory_order_relaxed); }

Arrival& Arrival::start(const BufferRef& buffer) {
  ResidentBuffer& elements = resident(buffer);
  elements.device = std::make_unique<Arrival>(std::move(elements.host));
  return static_cast<Arrival&>(*elements.device);
}

Arrival* Arrival::of(const Node& node) {
  if (!exists() || !node.buffer || resident(node.buffer).host) return nullptr;
  return dynamic_cast<Arrival*>(resident(node.buffer).device.get());
}

bool Arrival::exists() { return living_arrivals.load(std::memory_order_relaxed) > 0; }

bool Arrival::has_room_for(ArrayRef<UsedBytes> bytes) const {
  return std::ranges::all_of(parts_, [&](const Part& part) {
    if (part.transfer->has_ended()) return !part.transfer->failure();
    return std::ranges::find_first_of(part.bytes, bytes, collide) == part.bytes.end();
  });
}

std::shared_ptr<Memory> Arrival::add(std::shared_ptr<Transfer> transfer,
                                     ArrayRef<UsedBytes> bytes) {
  std::erase_if(parts_, [](const Part& part) {
    return part.transfer->is_awaited() && !part.transfer->failure();
  });
  parts_.push_back({std::move(transfer), bytes.vec()});
  return memory_;
}

bool Arrival::is_awaited() const {
  return std::ranges::all_of(parts_, [](const Part& part) { return part.transfer->is_awaited(); });
}

void Arrival::list_unended(std::vector<std::shared_ptr<Transfer>>& transfers) const {
  for (const Part& part : parts_) {
    if (!part.transfer->has_ended()) transfers.push_back(part.transfer);
  }
}

Memory Arrival::download() {
  for (const Part& part : parts_) {
    part.transfer->wait();
    if (const auto failure = part.transfer->failure()) throw Error(*failure);
  }
  return std::move(*memory_);
}

bool has_landed(const Value& value) {
  return value && value->is_computed() && !Arrival::of(*value.get());
}

bool await_arrivals(ArrayRef<std::shared_ptr<Node>> nodes) {
  std::vector<std::shared_ptr<Transfer>> transfers;
  for (const auto& node : nodes) {
    if (const Arrival* arrival = Arrival::of(*node)) arrival->list_unended(transfers);
  }
  if (transfers.empty()) return false;
  const GraphUnlock unlocked;
  for (const auto& transfer : transfers) transfer->wait_unlocked();
  return true;
}

std::optional<Error> land(const Node& node) {
  if (!Arrival::of(node)) return std::nullopt;
  try {
    resident(node.buffer).on_host();
  } catch (const Error& error) {
    return error;
  }
  resident(node.buffer).device.reset();
  return std::nullopt;
}

void drop_roots_that_would_wait(std::vector<Value>& roots, size_t first) {
  if (!Arrival::exists()) return;
  std::vector<const Node*> nodes;
  llvm::DenseSet<const Node*> seen;
  llvm::DenseSet<const Node*> waiting;
  const auto add = [&](const Claim<Node>& node) {
    if (!seen.insert(node.get()).second) return;
    if (node->is_pending()) nodes.push_back(node.get());
    const Arrival* arrival = Arrival::of(*node.get());
    if (arrival && !arrival->is_awaited()) waiting.insert(node.get());
  };
  for (size_t i = first; i < roots.size(); ++i) add(roots[i]);
  // NOLINTNEXTLINE(modernize-loop-convert): the vector grows meanwhile.
  for (size_t i = 0; i < nodes.size(); ++i) for_each_dependency(*nodes[i], add);
  if (waiting.empty()) return;
  // A node is younger than its dependencies.
  std::ranges::sort(nodes, {}, &Node::sequence);
  for (const Node* node : nodes) {
    for_each_dependency(*node, [&](const Claim<Node>& dependency) {
      if (waiting.contains(dependency.get())) waiting.insert(node);
    });
  }
  roots.erase(std::remove_if(roots.begin() + static_cast<ptrdiff_t>(first), roots.end(),
                             [&](const Value& root) { return waiting.contains(root.get()); }),
              roots.end());
}

}  // namespace bellows
