#include "bellows/runtime/reports/events.h"

#include <utility>

#include "bellows/ir/graph/graph_lock.h"

namespace bellows {
namespace {

thread_local bool is_strict = false;

std::vector<std::weak_ptr<EventLog>>& open_logs() {
  static auto* logs = new std::vector<std::weak_ptr<EventLog>>();
  return *logs;
}

}  // namespace

std::array<int64_t, kCounterNames.size()>& counters() {
  static std::array<int64_t, kCounterNames.size()> counts{};
  return counts;
}

void record(EventKind kind, std::string_view cause, double seconds) {
  ++counters()[static_cast<size_t>(kind)];
  std::erase_if(open_logs(), [&](const std::weak_ptr<EventLog>& handle) {
    const auto log = handle.lock();
    if (log) {
      log->events.push_back(
          {kind, std::string(cause), log->is_detailed ? current_site() : nullptr, seconds});
    }
    return !log;
  });
}

std::shared_ptr<EventLog> open_event_log(bool is_detailed) {
  auto log = std::make_shared<EventLog>(EventLog{is_detailed});
  open_logs().push_back(log);
  return log;
}

SmallVector<std::shared_ptr<EventLog>> detailed_logs() {
  SmallVector<std::shared_ptr<EventLog>> logs;
  for (const auto& handle : open_logs()) {
    if (auto log = handle.lock(); log && log->is_detailed) logs.push_back(std::move(log));
  }
  return logs;
}

bool set_strict(bool strict) { return std::exchange(is_strict, strict); }

void forbid_if_strict(std::string_view what) {
  if (is_strict) throw Error(ErrorKind::Runtime, text("strict() forbids ", what), current_site());
}

}  // namespace bellows
