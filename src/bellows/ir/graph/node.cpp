#include "bellows/ir/graph/node.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "bellows/ir/size/formulas.h"
#include "bellows/ir/size/polynomial.h"

namespace bellows {
namespace {

std::atomic<int64_t> pending_nodes{0};
std::atomic<int64_t> pinned_nodes{0};
std::atomic<int64_t> pinned_bytes{0};
uint64_t recorded_nodes = 0;

// Keeps a loose bound from overflowing the total.
constexpr double kMostPinnedBytes = 1 << 30;

// The operands that the outermost destructor on this thread has yet to release.
thread_local SmallVector<Value, 16>* unreleased = nullptr;

}  // namespace

std::string with_details(std::string message, ArrayRef<std::string> details) {
  for (const std::string& detail : details) {
    const size_t position = message.find("{}");
    if (position != std::string::npos) message.replace(position, 2, detail);
  }
  return message;
}

Node::Node(Prim prim, DType dtype, ArrayRef<Size> shape)
    : prim(prim), dtype(dtype), sequence(++recorded_nodes), shape(shape) {
  if (prim != Prim::Input) pending_nodes.fetch_add(1, std::memory_order_relaxed);
}

// Releasing a long chain by recursion would overflow the stack.
Node::~Node() {
  if (prim != Prim::Input) pending_nodes.fetch_sub(1, std::memory_order_relaxed);
  unpin();
  if (operands.empty()) return;
  if (unreleased) {
    for (Value& operand : operands) unreleased->push_back(std::move(operand));
    return;
  }
  SmallVector<Value, 16> queue(std::move(operands));
  unreleased = &queue;
  while (!queue.empty()) const Value released = queue.pop_back_val();
  unreleased = nullptr;
}

void Node::settle(BufferRef result) {
  if (prim != Prim::Input) pending_nodes.fetch_sub(1, std::memory_order_relaxed);
  if (holders > 0 && is_rearrangement(prim)) operands[0]->let_go();
  prim = Prim::Input;
  buffer = std::move(result);
  unpin();
  if (buffer && holders == 0) pin();
  newest_check = 0;
  operands.clear();
  attrs = {};
  numerics = {};
  sizes.clear();
  check.reset();
}

void Node::settle(std::shared_ptr<const Error> failure) {
  settle(BufferRef());
  error = std::move(failure);
}

void Node::hold() {
  for (Node* node = this; node->holders++ == 0; node = node->operands[0].get()) {
    node->was_held = true;
    node->unpin();
    if (!is_rearrangement(node->prim)) return;
  }
}

void Node::let_go() {
  for (Node* node = this; --node->holders == 0; node = node->operands[0].get()) {
    if (node->buffer) node->pin();
    if (!is_rearrangement(node->prim)) return;
  }
}

void Node::pin() {
  if (shape.empty()) return;
  double bytes = byte_size(dtype);
  for (const Size& size : shape) {
    bytes *= static_cast<double>(tight_bound(size));
  }
  pinned_bytes_ = static_cast<int64_t>(std::clamp(bytes, 1.0, kMostPinnedBytes));
  pinned_nodes.fetch_add(1, std::memory_order_relaxed);
  pinned_bytes.fetch_add(pinned_bytes_, std::memory_order_relaxed);
}

void Node::unpin() {
  if (!is_pinned()) return;
  pinned_nodes.fetch_sub(1, std::memory_order_relaxed);
  pinned_bytes.fetch_sub(std::exchange(pinned_bytes_, 0), std::memory_order_relaxed);
}

std::optional<int64_t> Symbol::value() const {
  if (!definition || !definition->is_computed()) return std::nullopt;
  if (trace != 0 && !is_fixed && Formulas::active() && Formulas::active()->id() == trace) {
    return std::nullopt;
  }
  return *static_cast<const int64_t*>(definition->buffer->data());
}

const Size* Symbol::long_form() const {
  return definition && definition->prim == Prim::SizeValue ? definition->sizes.data() : nullptr;
}

void for_each_symbol(const Node& node, FunctionRef<void(const std::shared_ptr<Symbol>&)> visit) {
  if (!node.has_symbols) return;
  const Polynomial* last = nullptr;
  const auto visit_all = [&](ArrayRef<Size> sizes) {
    for (const Size& size : sizes) {
      if (size.is_static() || std::exchange(last, size.polynomial()) == size.polynomial()) continue;
      for_each_symbol(size, visit);
    }
  };
  visit_all(node.shape);
  visit_all(node.sizes);
  for (const Value& operand : node.operands) visit_all(operand.shape());
}

void for_each_dependency(const Node& node, FunctionRef<void(const Claim<Node>&)> visit) {
  if (node.prim == Prim::Input) return;
  for_each_symbol(node, [&](const std::shared_ptr<Symbol>& symbol) {
    if (!symbol->definition->is_computed()) visit(symbol->definition);
    for (const Claim<Node>& assertion : symbol->assertions) {
      const bool relied_on = assertion->sequence < node.sequence &&
                             (!assertion->error || node.sequence <= assertion->relied_on_until);
      if (relied_on && !assertion->is_computed()) visit(assertion);
    }
  });
  for (const Value& operand : node.operands) visit(operand);
}

int64_t pending_node_count() { return pending_nodes.load(std::memory_order_relaxed); }

Pinned pinned() {
  return {pinned_nodes.load(std::memory_order_relaxed),
          pinned_bytes.load(std::memory_order_relaxed)};
}

uint64_t recorded_node_count() { return recorded_nodes; }

}  // namespace bellows
