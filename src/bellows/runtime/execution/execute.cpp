#include "bellows/runtime/execution/execute.h"

#include <algorithm>
#include <chrono>

#include "bellows/runtime/execution/execution_log.h"
#include "bellows/runtime/execution/failures.h"
#include "bellows/runtime/execution/linearize.h"
#include "bellows/runtime/runtime.h"

namespace bellows {
namespace {

/// Moves the donated buffers out of their nodes and shares the others, for one execution. What the
/// back end has not used up goes back, since the graph may stay pending.
class HandOver {
 public:
  explicit HandOver(const Linearized& work) : arguments{work.numbers}, work_(work) {
    arguments.inputs.reserve(work.inputs.size());
    for (const auto& [instruction, is_donated] : work.inputs) {
      BufferRef& buffer = work.nodes[instruction]->buffer;
      arguments.inputs.push_back(is_donated ? std::move(buffer) : buffer.share());
    }
  }
  HandOver(const HandOver&) = delete;
  HandOver& operator=(const HandOver&) = delete;

  ~HandOver() {
    for (size_t i = 0; i < work_.inputs.size(); ++i) {
      const auto& [instruction, is_donated] = work_.inputs[i];
      if (is_donated) work_.nodes[instruction]->buffer = std::move(arguments.inputs[i]);
    }
  }

  Arguments arguments;

 private:
  const Linearized& work_;
};

// A reshape of computed elements is those elements.
void settle_reshape(const Value& value) {
  if (value->prim != Prim::Reshape || !value->operands[0]->is_computed()) return;
  const BufferRef& buffer = value->operands[0]->buffer;
  bool is_ready = resident(buffer).host != nullptr && !resident(buffer).device;
  for_each_dependency(*value.get(), [&](const auto& other) { is_ready &= other->is_computed(); });
  if (is_ready) value->settle(buffer.share());
}

Stop execute_once(std::vector<Value> roots, std::string_view cause) {
  for (const Value& root : roots) settle_reshape(root);
  std::erase_if(roots, [](const Value& root) { return !root->is_pending(); });
  if (roots.empty()) return {};

  Runtime& device = runtime();
  const auto start = std::chrono::steady_clock::now();
  const Linearized work = linearize(roots);
  const ExecutableCache::Found found = device.executables.find(work.key, work.numbers);
  Outcome outcome = run_and_record(found, work.key, HandOver(work).arguments, cause, start);

  Stop stop;
  if (outcome.failure) {
    stop = settle_failure(work, *outcome.failure, roots);
  } else {
    for (size_t i = 0; i < work.outputs.size(); ++i) {
      work.nodes[work.outputs[i]]->settle(std::move(outcome.outputs[i]));
    }
    device.cells.settle_overwritten();
  }
  device.checks.forget_settled();
  device.host->after_execution();
  return stop;
}

// Eager would have stopped at the failure that was recorded first, so that is the one to raise.
[[noreturn]] void raise_first(Stop first, std::string_view cause) {
  for (Stop next; (next = execute_once(runtime().checks.own(), cause)).error;) {
    if (next.sequence < first.sequence) first = next;
  }
  throw Error(*first.error);
}

void execute(std::vector<Value> roots, std::string_view cause) {
  if (const Stop stop = execute_once(std::move(roots), cause); stop.error) raise_first(stop, cause);
}

}  // namespace

void compute(ArrayRef<Value> values, std::string_view cause) {
  const auto is_pending = [](const Value& value) { return value->is_pending(); };
  if (std::ranges::any_of(values, is_pending)) execute(values.vec(), cause);
  for (const Value& value : values) {
    if (value->error) throw Error(*value->error);
  }
}

void compute_pending(std::string_view cause) {
  std::vector<Value> roots = runtime().checks.own();
  const auto check_count = std::ssize(roots);
  runtime().cells.for_each_pending([&](Cell& cell) {
    const bool is_free = is_trivial(*cell.value().get()) && cell.earlier().empty();
    if (cell.writer() == current_thread() && !is_free) roots.push_back(cell.value());
  });
  // The order of cells depends on earlier steps, and the order of roots is part of the cache key.
  std::ranges::sort(roots.begin() + check_count, roots.end(), {},
                    [](const Value& root) { return root->sequence; });
  execute(std::move(roots), cause);
}

void compute_checks(std::string_view cause) { execute(runtime().checks.own(), cause); }

}  // namespace bellows
