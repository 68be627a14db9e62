#include "bellows/runtime/pending_checks.h"

#include "bellows/runtime/cell.h"

namespace bellows {

void PendingChecks::add(const Value& check) { entries_.push_back({check, current_thread()}); }

std::vector<Value> PendingChecks::own() const {
  std::vector<Value> checks;
  for (const auto& [check, thread] : entries_) {
    if (thread == current_thread() && check->is_pending()) checks.push_back(check);
  }
  return checks;
}

std::vector<Value> PendingChecks::all() const {
  std::vector<Value> checks;
  for (const Entry& entry : entries_) checks.push_back(entry.check);
  return checks;
}

Value PendingChecks::take_newest_after(uint64_t sequence) {
  if (entries_.empty() || entries_.back().check->sequence <= sequence) return {};
  Value check = std::move(entries_.back().check);
  entries_.pop_back();
  return check;
}

void PendingChecks::forget_settled() {
  std::erase_if(entries_, [](const Entry& entry) { return !entry.check->is_pending(); });
}

void PendingChecks::adopt_all() {
  for (Entry& entry : entries_) entry.thread = current_thread();
}

}  // namespace bellows
