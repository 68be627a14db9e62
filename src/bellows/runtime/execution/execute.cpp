#include "bellows/runtime/execution/execute.h"

#include <algorithm>
#include <chrono>
#include <unordered_set>

#include "bellows/ir/graph/graph_lock.h"
#include "bellows/ir/program/verify.h"
#include "bellows/ir/size/polynomial.h"
#include "bellows/runtime/cell.h"
#include "bellows/runtime/execution/execution_log.h"
#include "bellows/runtime/execution/linearize.h"
#include "bellows/support/options.h"

namespace bellows {
namespace {

using ErrorPtr = std::shared_ptr<const Error>;

struct PendingCheck {
  Value node;
  int thread;
};

std::vector<PendingCheck>& pending_checks() {
  static auto* checks = new std::vector<PendingCheck>();
  return *checks;
}

void (*execution_listener)() = nullptr;

bool is_pending(const Value& value) { return value->prim != Prim::Input; }

std::vector<Value> own_checks() {
  std::vector<Value> checks;
  for (const PendingCheck& check : pending_checks()) {
    if (check.thread == current_thread() && is_pending(check.node)) checks.push_back(check.node);
  }
  return checks;
}

ErrorPtr error_of(const Node& node, const Failure& failure) {
  if (failure.error) return std::make_shared<const Error>(*failure.error);
  std::string message = node.check->message;
  for (const int64_t detail : failure.details) {
    const size_t position = message.find("{}");
    if (position != std::string::npos) message.replace(position, 2, std::to_string(detail));
  }
  return std::make_shared<const Error>(node.check->kind, message, node.check->site);
}

// What was concluded from an assertion no longer holds for nodes yet to be recorded.
void fail_node(Node& node, const ErrorPtr& error) {
  if (node.prim == Prim::Check) {
    node.bits = recorded_node_count();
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
  const auto add = [&](const std::shared_ptr<Node>& node) {
    if (node->prim != Prim::Input && seen.insert(node.get()).second) nodes.push_back(node);
  };
  for (const Value& root : extra_roots) add(root.shared());
  for (const PendingCheck& check : pending_checks()) add(check.node.shared());
  Cell::for_each_overwritten([&](Cell& cell) {
    for (const Value& value : cell.earlier()) add(value.shared());
  });
  Cell::for_each_pending([&](Cell& cell) { add(cell.value().shared()); });
  // NOLINTNEXTLINE(modernize-loop-convert): the vector grows meanwhile.
  for (size_t i = 0; i < nodes.size(); ++i) for_each_dependency(*nodes[i], add);
  std::ranges::sort(nodes, {}, [](const auto& node) { return node->sequence; });
  for (const auto& node : nodes) {
    ErrorPtr error;
    for_each_dependency(*node, [&](const std::shared_ptr<Node>& dependency) {
      if (!error) error = dependency->error;
    });
    if (error) fail_node(*node, error);
  }
  Cell::settle_overwritten();
}

struct Stop {
  ErrorPtr error;
  uint64_t sequence = 0;
};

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

Stop stop_at(const Linearized& work, const Failure& failure) {
  if (failure.instruction == Failure::kAll) return stop_all(work, *failure.error);
  Node& node = *work.nodes[failure.instruction];
  const ErrorPtr error = error_of(node, failure);
  fail_node(node, error);
  for (const auto& other : work.nodes) {
    if (other->is_computed() && resident(*other->buffer).is_spent()) other->settle(error);
  }
  return {error, node.sequence};
}

// A reshape of computed elements is those elements.
void settle_reshape(const Value& value) {
  if (value->prim != Prim::Reshape || !value->operands[0]->is_computed()) return;
  const auto& buffer = value->operands[0]->buffer;
  bool is_ready = resident(*buffer).host != nullptr && !resident(*buffer).device;
  for_each_dependency(*value.get(), [&](const auto& other) { is_ready &= other->is_computed(); });
  if (is_ready) value->settle(buffer);
}

Stop execute_once(std::vector<Value> roots, std::string_view cause) {
  for (const Value& root : roots) settle_reshape(root);
  std::erase_if(roots, [](const Value& root) { return !is_pending(root); });
  if (roots.empty()) return {};

  const auto start = std::chrono::steady_clock::now();
  const Linearized work = linearize(roots);
  const CachedExecutable cached = find_executable(work.key, work.arguments.slots);
  if (options().check && !cached.is_new)
    verify(decode(work.key), work.arguments.slots, "recording");
  Outcome outcome = run_and_record(cached, work, cause, start);

  Stop stop;
  if (outcome.failure) {
    stop = stop_at(work, *outcome.failure);
    spread_errors(roots);
  } else {
    for (size_t i = 0; i < work.outputs.size(); ++i) {
      work.nodes[work.outputs[i]]->settle(std::move(outcome.outputs[i]));
    }
    Cell::settle_overwritten();
  }
  std::erase_if(pending_checks(), [](const auto& check) { return !is_pending(check.node); });
  if (execution_listener) execution_listener();
  return stop;
}

// Eager would have stopped at the failure that was recorded first, so that is the one to raise.
[[noreturn]] void raise_first(Stop first, std::string_view cause) {
  for (Stop next; (next = execute_once(own_checks(), cause)).error;) {
    if (next.sequence < first.sequence) first = next;
  }
  throw Error(*first.error);
}

void execute(std::vector<Value> roots, std::string_view cause) {
  if (const Stop stop = execute_once(std::move(roots), cause); stop.error) raise_first(stop, cause);
}

}  // namespace

void compute(ArrayRef<Value> values, std::string_view cause) {
  if (std::ranges::any_of(values, is_pending)) execute(values.vec(), cause);
  for (const Value& value : values) {
    if (value->error) throw Error(*value->error);
  }
}

void compute_pending(std::string_view cause) {
  std::vector<Value> roots = own_checks();
  const auto check_count = std::ssize(roots);
  Cell::for_each_pending([&](Cell& cell) {
    const bool is_free = is_trivial(*cell.value().get()) && cell.earlier().empty();
    if (cell.writer() == current_thread() && !is_free) roots.push_back(cell.value());
  });
  // The order of cells depends on earlier steps, and the order of roots is part of the cache key.
  std::ranges::sort(roots.begin() + check_count, roots.end(), {},
                    [](const Value& root) { return root->sequence; });
  execute(std::move(roots), cause);
}

void add_check(const Value& check) { pending_checks().push_back({check, current_thread()}); }

bool has_pending_checks() { return !own_checks().empty(); }

void drop_checks_after(uint64_t sequence) {
  auto& checks = pending_checks();
  while (!checks.empty() && checks.back().node->sequence > sequence) {
    const Value dropped = std::move(checks.back().node);
    checks.pop_back();
    if (!is_pending(dropped)) continue;
    fail_node(*dropped.get(),
              std::make_shared<const Error>(ErrorKind::Internal, "a dropped check"));
  }
}

void adopt_all_checks() {
  for (PendingCheck& check : pending_checks()) check.thread = current_thread();
}

void compute_checks(std::string_view cause) { execute(own_checks(), cause); }

void set_execution_listener(void (*listener)()) { execution_listener = listener; }

}  // namespace bellows
