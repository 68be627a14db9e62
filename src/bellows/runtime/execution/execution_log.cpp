#include "bellows/runtime/execution/execution_log.h"

#include <llvm/ADT/Hashing.h>

#include <algorithm>
#include <limits>
#include <optional>

#include "bellows/ir/program/difference.h"
#include "bellows/runtime/reports/preparation.h"
#include "bellows/runtime/runtime.h"
#include "bellows/runtime/sharding.h"

namespace bellows {
namespace {

bool has_several_devices() {
  auto* source = dynamic_cast<ShardSource*>(runtime().backend.get());
  return source != nullptr && source->device_count() > 1;
}

constexpr int kComparedGraphs = 32;

// Empty until it is asked for, so that other programs hash nothing.
thread_local std::optional<uint64_t> graphs_digest;

Difference why_new(const Key& key) {
  const Program program = decode(key);
  std::optional<Program> nearest;
  int least = std::numeric_limits<int>::max();
  for (const Key* other : runtime().executables.recent_keys(kComparedGraphs)) {
    if (*other == key) continue;
    Program candidate = decode(*other);
    const int apart = distance(program, candidate);
    const int shorter = std::min(count_of(program.instructions), count_of(candidate.instructions));
    // The difference of graphs that have little in common would explain nothing.
    if (apart < least && apart <= 2 * shorter + 8) {
      least = apart;
      nearest = std::move(candidate);
    }
  }
  if (!nearest) return {"first", "no graph like it has run before"};
  Difference difference = first_difference(program, *nearest);
  difference.text.insert(0, "compared with the nearest cached graph, ");
  return difference;
}

void add_run(EventLog& log, const PreparedProgram* program, bool is_planned, const Key& key,
             ArrayRef<int64_t> slots, const StageTimes& times) {
  const auto [entry, is_unseen] = log.graph_of.try_emplace(program);
  if (is_unseen || is_planned || log.graphs[entry->second].stages != times.stages) {
    entry->second = count_of(log.graphs);
    log.graphs.push_back({program_text(decode(key), slots), times.stages,
                          std::vector<double>(times.seconds.size())});
  }
  LoggedGraph& graph = log.graphs[entry->second];
  for (size_t i = 0; i < times.seconds.size(); ++i) graph.stage_seconds[i] += times.seconds[i];
  log.events.back().graph = entry->second;
}

}  // namespace

Outcome run_and_record(ExecutableCache::Found found, const Key& key, Arguments& arguments,
                       std::string_view cause, std::chrono::steady_clock::time_point start) {
  EventRecorder& events = runtime().events;
  const auto logs = events.detailed_logs();
  Outcome outcome;
  StageTimer timer(*runtime().host, !logs.empty());
  const auto prepared = std::chrono::steady_clock::now();
  const StageTimes times =
      timer.run_execution([&] { outcome = found.program->run(arguments, timer); });
  outcome.planned |= found.is_new || found.has_failed_guard;
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  const std::chrono::duration<double> preparing = prepared - start + Preparation::take_total();
  if (graphs_digest) {
    *graphs_digest += llvm::hash_combine_range(key.data(), key.data() + key.size());
  }
  const bool is_planned = outcome.planned || outcome.compiled;

  // Preparing is charged to the plan, and all else to the execution.
  events.record(EventKind::Execution, cause,
                elapsed.count() - (is_planned ? preparing.count() : 0));
  for (const auto& log : logs) {
    add_run(*log, found.program, is_planned, key, arguments.slots, times);
  }
  if (!is_planned) return outcome;
  Difference why{"resized", "the graph is the same, but a size has left what its plan allowed for"};
  if (has_several_devices()) why.text += ", or an input has another sharding";
  if (found.is_new && !logs.empty()) why = why_new(key);
  for (const EventKind kind : {EventKind::Plan, EventKind::Compile}) {
    if (kind == EventKind::Compile ? !outcome.compiled : !outcome.planned) continue;
    events.record(kind, why.text, preparing.count());
    for (const auto& log : logs) log->events.back().topic = why.kind;
  }
  return outcome;
}

uint64_t digest_of_graphs() {
  if (!graphs_digest) graphs_digest = 0;
  return *graphs_digest;
}

}  // namespace bellows
