#include "bellows/schedule/peak_memory.h"

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <utility>

namespace bellows {
namespace {

using Item = Flow::Item;

constexpr int kNever = std::numeric_limits<int>::max();
constexpr int kSeveralKernels = -1;

class Simulation {
 public:
  Simulation(const Flow& flow, int begin, int end)
      : flow_(flow), begin_(begin), end_(end), times_(end - begin), kernels_(end - begin) {}

  double peak(Timing timing) {
    for (int i = begin_; i < end_; ++i) time(i) = own_time(i, timing);
    for (int i = end_ - 1; i >= begin_; --i) follow_users(i, timing);
    std::vector<std::pair<int, double>> changes = births_and_deaths();
    // At one time, deaths come first: a kernel may write over what it reads for the last time.
    std::ranges::sort(changes);
    double live = 0;
    double peak = 0;
    for (const auto& [when, bytes] : changes) peak = std::max(peak, live += bytes);
    return peak;
  }

 private:
  const Item& at(int i) const { return flow_.items[i]; }
  int& time(int i) { return times_[i - begin_]; }
  int& kernel(int i) { return kernels_[i - begin_]; }

  int own_time(int i, Timing timing) {
    if (timing == Timing::Recorded) return i;
    if (timing == Timing::Listed) return at(i).instruction;
    if (timing == Timing::Latest) return 0;
    int ready = 0;
    for (const int operand : at(i).operands) {
      if (operand >= begin_) ready = std::max(ready, time(operand));
    }
    return ready + (at(i).kind == Flow::Kind::Stored ? 1 : 0);
  }

  void follow_users(int i, Timing timing) {
    const bool is_stored = at(i).kind == Flow::Kind::Stored;
    const bool is_result = !at(i).dies_before(end_);
    int first_use = kNever;
    kernel(i) = i;
    for (const int user : at(i).users) {
      if (user >= end_) break;
      const bool agrees = first_use == kNever || kernel(i) == kernel(user);
      kernel(i) = agrees ? kernel(user) : kSeveralKernels;
      first_use = std::min(first_use, time(user));
    }
    const bool is_inlined = !is_stored && !is_result && kernel(i) != kSeveralKernels;
    if (!is_inlined) kernel(i) = i;
    const bool waits = timing == Timing::Latest || (!is_stored && !is_result) ||
                       (!is_stored && timing == Timing::Earliest);
    if (waits && first_use != kNever) time(i) = first_use;
    if (is_stored && timing == Timing::Latest) --time(i);
  }

  std::vector<std::pair<int, double>> births_and_deaths() {
    std::vector<std::pair<int, double>> changes;
    std::unordered_map<int, int> last_uses;
    for (int i = begin_; i < end_; ++i) {
      if (kernel(i) == i) changes.emplace_back(time(i), at(i).bytes);
      for (const int operand : at(i).operands) {
        const bool is_own = operand >= begin_;
        if (!at(operand).dies_before(end_) || (is_own && kernel(operand) != operand)) continue;
        int& last_use = last_uses.try_emplace(operand, time(i)).first->second;
        last_use = std::max({last_use, time(i), is_own ? time(operand) + 1 : time(i)});
      }
    }
    for (const auto& [item, last_use] : last_uses) changes.emplace_back(last_use, -at(item).bytes);
    return changes;
  }

  const Flow& flow_;
  int begin_;
  int end_;
  std::vector<int> times_;
  // The item whose kernel computes this one. It is the item itself for all that reach memory.
  std::vector<int> kernels_;
};

}  // namespace

EagerMemory::EagerMemory(const Flow& flow) : live(flow.size()) {
  double now = 0;
  double lowest = 0;
  for (int i = flow.first_work; i < flow.size(); ++i) {
    const Item& item = flow.items[i];
    now += item.bytes;
    if (item.updated < 0) peak = std::max(peak, now - lowest);
    for (const int operand : item.operands) {
      if (flow.items[operand].dies_before(i + 1)) now -= flow.items[operand].bytes;
    }
    peak = std::max(peak, now - lowest);
    lowest = std::min(lowest, now);
    live[i] = now;
  }
}

double peak_memory(const Flow& flow, int begin, int end, Timing timing) {
  return Simulation(flow, begin, end).peak(timing);
}

}  // namespace bellows
