#include "bellows/runtime/execution/failures.h"

#include <algorithm>
#include <unordered_set>

#include "bellows/ir/size/polynomial.h"
#include "bellows/runtime/runtime.h"

namespace bellows {
namespace {

using ErrorPtr = std::shared_ptr<const Error>;

ErrorPtr error_of(const Node& node, const Failure& failure) {
  if (failure.error) return std::make_shared<const Error>(*failure.error);
  SmallVector<std::string> details;
  for (const int64_t detail : failure.details) details.push_back(std::to_string(detail));
  const CheckInfo& check = *node.check;
  return std::make_shared<const Error>(check.kind, with_details(check.message, details),
                                       check.site);
}

// What was concluded from an assertion no longer holds for nodes yet to be recorded.
void fail_node(Node& node, const ErrorPtr& error) {
  if (node.prim == Prim::Check) {
    node.relied_on_until = recorded_node_count();
    for (const Size& condition : node.sizes) {
      for_each_symbol(condition, [](const std::shared_ptr<Symbol>& symbol) {
        symbol->range = symbol->declared;
        symbol->equal_to.reset();
      });
    }
  }
  node.settle(error);
}

// Gives each pending node that depends on a failed one its error. A node is younger than its
// dependencies, so one sweep in the order of recording reaches them all.
void spread_errors(ArrayRef<Value> extra_roots) {
  std::vector<std::shared_ptr<Node>> nodes;
  std::unordered_set<const Node*> seen;
  const auto add = [&](const Claim<Node>& node) {
    if (node->is_pending() && seen.insert(node.get()).second) nodes.push_back(node.unclaimed());
  };
  for (const Value& root : extra_roots) add(root);
  for (const Value& check : runtime().checks.all()) add(check);
  runtime().cells.for_each_pending([&](Cell& cell) { add(cell.value()); });
  // NOLINTNEXTLINE(modernize-loop-convert): the vector grows meanwhile.
  for (size_t i = 0; i < nodes.size(); ++i) for_each_dependency(*nodes[i], add);
  std::ranges::sort(nodes, {}, [](const auto& node) { return node->sequence; });
  for (const auto& node : nodes) {
    ErrorPtr error;
    for_each_dependency(*node, [&](const Claim<Node>& dependency) {
      if (!error) error = dependency->error;
    });
    if (error) fail_node(*node, error);
  }
  runtime().cells.settle_overwritten();
}

// A failed node lets go of its operands, and with them of what a cell may have to go back to.
void claim_earlier_values(std::vector<Value>& claims) {
  runtime().cells.for_each_overwritten([&](const Cell& cell) {
    for (const Cell::Earlier& earlier : cell.earlier()) {
      if (auto node = Claim<Node>::renew(earlier.node)) claims.emplace_back(std::move(node));
    }
  });
}

Stop stop_all(const Linearized& work, const Error& failure) {
  const auto error = std::make_shared<const Error>(failure);
  for (const auto& node : work.nodes) {
    if (node->prim == Prim::Check) fail_node(*node, error);
  }
  for (const int output : work.outputs) {
    if (work.nodes[output]->prim != Prim::Input) fail_node(*work.nodes[output], error);
  }
  return {error};
}

bool is_used_up(const Node& node) {
  return node.is_computed() && (!node.buffer || resident(node.buffer).is_spent());
}

Stop stop_at(const Linearized& work, const Failure& failure) {
  if (failure.instruction == Failure::kAll) return stop_all(work, *failure.error);
  Node& node = *work.nodes[failure.instruction];
  const ErrorPtr error = error_of(node, failure);
  fail_node(node, error);
  for (const auto& other : work.nodes) {
    if (is_used_up(*other)) other->settle(error);
  }
  return {error, node.sequence};
}

}  // namespace

Stop settle_failure(const Linearized& work, const Failure& failure, ArrayRef<Value> roots) {
  std::vector<Value> claims = roots.vec();
  claim_earlier_values(claims);
  Stop stop = stop_at(work, failure);
  spread_errors(claims);
  return stop;
}

bool has_used_up_inputs(const Linearized& work) {
  return std::ranges::any_of(work.nodes, [](const auto& node) { return is_used_up(*node); });
}

void drop_checks_after(uint64_t sequence) {
  while (const Value dropped = runtime().checks.take_newest_after(sequence)) {
    if (!dropped->is_pending()) continue;
    fail_node(*dropped.get(),
              std::make_shared<const Error>(ErrorKind::Internal, "a dropped check"));
  }
}

}  // namespace bellows
