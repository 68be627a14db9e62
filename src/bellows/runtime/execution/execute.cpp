#include "bellows/runtime/execution/execute.h"

#include <algorithm>
#include <chrono>
#include <optional>

#include "bellows/ir/graph/element_ranges.h"
#include "bellows/runtime/execution/arrival.h"
#include "bellows/runtime/execution/execution_log.h"
#include "bellows/runtime/execution/failures.h"
#include "bellows/runtime/execution/linearize.h"
#include "bellows/runtime/execution/pieces.h"
#include "bellows/runtime/runtime.h"
#include "bellows/support/prefetch.h"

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

Outcome run_handed_over(ExecutableCache::Found found, const Linearized& work,
                        std::string_view cause, std::chrono::steady_clock::time_point start) {
  HandOver inputs(work);
  return run_and_record(found, work.key, inputs.arguments, cause, start);
}

// A reshape of computed elements is those elements.
void settle_reshape(const Value& value) {
  if (value->prim != Prim::Reshape || !value->operands[0]->is_computed()) return;
  const BufferRef& buffer = value->operands[0]->buffer;
  bool is_ready = (resident(buffer).host != nullptr && !resident(buffer).device) ||
                  Arrival::of(*value->operands[0].get()) != nullptr;
  for_each_dependency(*value.get(), [&](const auto& other) { is_ready &= other->is_computed(); });
  if (!is_ready) return;
  keep_element_ranges(*value.get());
  value->settle(buffer.share());
}

std::optional<Failure> land_inputs(const Linearized& work) {
  for (const Linearized::Input& input : work.inputs) {
    if (auto error = land(*work.nodes[input.instruction])) {
      return Failure{input.instruction, {}, std::move(error)};
    }
  }
  return std::nullopt;
}

void land_for_reading(ArrayRef<Value> values) {
  std::vector<std::shared_ptr<Node>> nodes;
  for (const Value& value : values) nodes.push_back(value.unclaimed());
  // The values' claims keep any further transfer from joining.
  await_arrivals(nodes);
  for (const auto& node : nodes) {
    if (const auto error = land(*node)) throw Error(*error);
  }
}

// Work that nobody has asked for yet is optional: if it fails, it stays pending.
enum class Need : uint8_t { Required, Optional };

// Optional work would fail again, until the error has been raised.
thread_local bool has_deferred_error = false;

/// One request to compute some roots, which takes one execution or several.
class Request {
 public:
  Request(std::vector<Value> roots, Need need, std::string_view cause)
      : roots_(std::move(roots)), need_(need), cause_(cause) {
    for (const Value& root : roots_) settle_reshape(root);
    collect_work();
  }

  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  // Users go before their operands, so that nodes are freed in a known order.
  ~Request() {
    constexpr size_t kAhead = 8;
    for (auto& nodes = work_.nodes; !nodes.empty(); nodes.pop_back()) {
      if (nodes.size() > kAhead) prefetch(nodes[nodes.size() - 1 - kAhead].get());
    }
  }

  bool leaves_pinned() const { return work_.leaves_pinned; }
  bool was_deferred() const { return was_deferred_; }

  Stop run() {
    if (Arrival::exists()) {
      while (await_arrivals(work_.nodes)) {
        start_ = std::chrono::steady_clock::now();
        collect_work();
      }
      if (const auto failure = land_inputs(work_)) return stop_at_failure(*failure);
    }
    if (roots_.empty()) return {};
    CachedProgram& cached = runtime().executables.look_up(work_.key);
    const Schedule& schedule = update_schedule(cached, work_);
    if (!schedule.follows_recording) return run_work(cached);

    std::vector<std::vector<Value>> pieces = roots_of_pieces(schedule, work_);
    pieces.push_back(roots_);
    // Each piece's claims go as it ends, so that the next one can free what it reads.
    for (std::vector<Value>& piece : pieces) {
      std::erase_if(piece, [](const Value& root) { return !root->is_pending(); });
      if (piece.empty()) continue;
      work_ = {};
      work_ = linearize(piece, Keep::AllNeeded, Order::Recorded);
      Stop stop = run_work(runtime().executables.look_up(work_.key));
      if (stop.error || was_deferred_) return stop;
      piece.clear();
    }
    return {};
  }

 private:
  void collect_work() {
    work_ = {};
    std::erase_if(roots_, [](const Value& root) { return !root->is_pending(); });
    if (!roots_.empty()) work_ = linearize(roots_);
  }

  Stop stop_at_failure(const Failure& failure) {
    was_deferred_ = has_deferred_error = need_ == Need::Optional && !has_used_up_inputs(work_);
    Stop stop = was_deferred_ ? Stop() : settle_failure(work_, failure, roots_);
    runtime().checks.forget_settled();
    return stop;
  }

  Stop run_work(CachedProgram& cached) {
    Runtime& device = runtime();
    const auto found = device.executables.prepared(cached, work_.key, work_.numbers);
    Outcome outcome = run_handed_over(found, work_, cause_, start_);

    Stop stop;
    if (outcome.failure) {
      stop = stop_at_failure(*outcome.failure);
    } else {
      settle_outputs(std::move(outcome.outputs));
    }
    device.host->after_execution();
    start_ = std::chrono::steady_clock::now();
    return stop;
  }

  void settle_outputs(std::vector<BufferRef> buffers) {
    for (size_t i = 0; i < buffers.size(); ++i) {
      Node& node = *work_.nodes[work_.outputs[i]];
      keep_element_ranges(node);
      node.settle(std::move(buffers[i]));
    }
    runtime().cells.settle_overwritten();
    runtime().checks.forget_settled();
  }

  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::vector<Value> roots_;
  Need need_;
  std::string_view cause_;
  Linearized work_;
  bool was_deferred_ = false;
};

// Eager would have stopped at the failure that was recorded first, so that is the one to raise.
void raise_first(Stop first, std::string_view cause) {
  if (!first.error) return;
  for (Stop next; (next = Request(runtime().checks.own(), Need::Required, cause).run()).error;) {
    if (next.sequence < first.sequence) first = next;
  }
  throw Error(*first.error);
}

void execute(std::vector<Value> roots, std::string_view cause) {
  abandon_trace(cause);
  Stop stop = Request(std::move(roots), Need::Required, cause).run();
  raise_first(std::move(stop), cause);
}

// Appends the calling thread's checks, and all that it has written.
std::vector<Value> with_pending_roots(std::vector<Value> roots) {
  llvm::append_range(roots, runtime().checks.own());
  const auto first_cell = std::ssize(roots);
  runtime().cells.for_each_pending([&](Cell& cell) {
    const bool is_free = is_trivial(*cell.value().get()) && !cell.keeps_earlier_value();
    if (cell.writer() == current_thread() && !is_free) roots.push_back(cell.value());
  });
  // The order of cells depends on earlier steps, and the order of roots is part of the cache key.
  std::ranges::sort(roots.begin() + first_cell, roots.end(), {},
                    [](const Value& root) { return root->sequence; });
  return roots;
}

bool try_with_pending(std::vector<Value> roots, std::string_view cause) {
  abandon_trace(cause);
  if (has_deferred_error) return false;
  Stop stop;
  try {
    const size_t asked_for = roots.size();
    roots = with_pending_roots(std::move(roots));
    drop_roots_that_would_wait(roots, asked_for);
    Request request(std::move(roots), Need::Optional, cause);
    stop = request.run();
    if (request.was_deferred()) return false;
  } catch (const Error&) {
    has_deferred_error = true;
    return false;
  }
  raise_first(std::move(stop), cause);
  return true;
}

void compute_for_reading(ArrayRef<Value> values, std::string_view cause) {
  std::optional<Request> request(std::in_place, values.vec(), Need::Required, cause);
  if (request->leaves_pinned()) {
    request.reset();
    if (try_with_pending(values.vec(), cause)) return;
    request.emplace(values.vec(), Need::Required, cause);
  }
  Stop stop = request->run();
  request.reset();
  raise_first(std::move(stop), cause);
}

}  // namespace

void compute(ArrayRef<Value> values, std::string_view cause) {
  abandon_trace(cause);
  const auto is_pending = [](const Value& value) { return value->is_pending(); };
  if (std::ranges::any_of(values, is_pending)) compute_for_reading(values, cause);
  if (Arrival::exists()) land_for_reading(values);
  for (const Value& value : values) {
    if (value->error) throw Error(*value->error);
  }
}

std::vector<Value> pending_roots(ArrayRef<Value> also) { return with_pending_roots(also.vec()); }

void compute_pending(std::string_view cause, ArrayRef<Value> also) {
  has_deferred_error = false;
  execute(pending_roots(also), cause);
}

bool try_compute_pending(std::string_view cause) { return try_with_pending({}, cause); }

void compute_checks(std::string_view cause) { execute(runtime().checks.own(), cause); }

bool try_traced_checks(Trace& trace) {
  const std::vector<Value> checks = runtime().checks.own();
  if (checks.empty() || checks.back()->sequence <= trace.tried_check) return true;
  const auto start = std::chrono::steady_clock::now();
  bool have_passed = false;
  Formulas::set_active(nullptr);
  try {
    Linearized work = linearize(checks, Keep::OnlyRoots);
    while (await_arrivals(work.nodes)) work = linearize(checks, Keep::OnlyRoots);
    const auto found = runtime().executables.find(work.key, work.numbers);
    have_passed = !run_handed_over(found, work, "a captured function was traced", start).failure;
  } catch (const Error&) {
    // The ordinary execution meets it again.
    have_passed = false;
  }
  Formulas::set_active(&trace.formulas());
  trace.tried_check = checks.back()->sequence;
  if (!have_passed) trace.abandon("a check failed", false);
  return have_passed;
}

}  // namespace bellows
