#include "bellows/runtime/trace.h"

#include "bellows/ir/graph/builder.h"
#include "bellows/runtime/runtime.h"

namespace bellows {
namespace {

thread_local Trace* active_trace = nullptr;

std::vector<const Trace*>& active_traces() {
  static auto* traces = new std::vector<const Trace*>();
  return *traces;
}

}  // namespace

Trace* Trace::active() { return active_trace; }
ArrayRef<const Trace*> Trace::all_active() { return active_traces(); }

Trace::Trace(Kind kind) : kind_(kind), formulas_(recorded_node_count() + 1) {
  ensure(!active_trace, "one trace began within another");
  active_trace = this;
  active_traces().push_back(this);
  Formulas::set_active(&formulas_);
}

Trace::~Trace() { stop(); }

void Trace::stop() {
  std::erase(active_traces(), this);
  if (active_trace != this) return;
  active_trace = nullptr;
  Formulas::set_active(nullptr);
}

void Trace::abandon(std::string reason, bool is_lasting) {
  if (obstacle_) return;
  obstacle_ = {std::move(reason), current_site(runtime().host), is_lasting};
  stop();
  if (kind_ == Kind::Rehearsal) fail(ErrorKind::Unsupported, obstacle_->reason);
  for (Source& source : sources_) source.original = {};
  if (is_lasting) report_obstacle(*obstacle_);
}

void Trace::abandon_if_overwritten(const Cell& source) {
  if (source.writer() != thread_) abandon("another thread wrote a tensor that it uses", false);
}

int Trace::adopt(Cell& cell, DType dtype, ArrayRef<Size> shape, bool is_placeholder) {
  const Value original = cell.value();
  const Value fresh = input(dtype, shape, is_placeholder ? BufferRef() : original->buffer.share());
  fresh->origin = count_of(sources_);
  sources_.push_back({&cell, fresh.unclaimed(), original ? HeldValue(original) : HeldValue()});
  cell.write(fresh);
  return fresh->origin;
}

void abandon_trace(std::string_view reason) {
  if (active_trace) active_trace->abandon(std::string(reason));
}

void report_obstacle(const Obstacle& obstacle) {
  EventRecorder& events = runtime().events;
  events.forbid_if_strict("a captured function that cannot be replayed: " + obstacle.reason,
                          obstacle.site);
  events.record(EventKind::NoReplay, obstacle.reason, 0, obstacle.site);
}

}  // namespace bellows
