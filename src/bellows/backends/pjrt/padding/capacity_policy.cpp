#include "bellows/backends/pjrt/padding/capacity_policy.h"

#include <algorithm>
#include <bit>
#include <map>

namespace bellows::pjrt {
namespace {

// In the units of `Padding::work`. A program this small takes a millisecond, whatever it wastes.
constexpr double kCheapWork = 1 << 22;
// Each instruction takes the compiler roughly a tenth as long as this much work takes the device.
constexpr double kWorkPerReview = 3e7;
constexpr double kTolerableWaste = 1.5;
// What may be spent on covering every size that has been seen, rather than the latest only.
constexpr double kTolerableReach = 3;

// Inputs and results keep their padding, and a script may keep any number of them.
constexpr double kLargeBufferBytes = 1 << 20;
constexpr int64_t kTolerableBufferWaste = 8;

constexpr int64_t kGenerousCapacities[] = {256, 64, 16};
constexpr int64_t kLeastMeasureCapacity = 64;
constexpr int64_t kProbeCapacity = 1 << 14;
constexpr int64_t kUnboundedCapacity = 1024;

int64_t power_of_two_above(int64_t value) {
  if (value > kUnbounded / 2) return kUnbounded;
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(value, 1))));
}

int64_t low_end(int64_t least) {
  return least >= 0 ? 0 : -power_of_two_above(-std::max(least, -kUnbounded));
}

// Counts scatter around a mean, so they get a margin and steps of half an octave.
int64_t measure_capacity(int64_t count) {
  if (count > kUnbounded / 4) return kUnbounded;
  const int64_t needed = std::max(count + count / 4, kLeastMeasureCapacity);
  const int64_t power = power_of_two_above(needed);
  return needed <= power / 4 * 3 ? power / 4 * 3 : power;
}

// Of the inputs and the outputs.
double buffer_bytes(const Program& program, const Padding& padding) {
  const auto bytes_of = [&](int id) {
    double bytes = byte_size(program.instructions[id].dtype);
    for (const PaddedDim& dim : padding.padded_dims[id]) bytes *= static_cast<double>(dim.capacity);
    return bytes;
  };
  double total = 0;
  for (const int id : program.outputs) total += bytes_of(id);
  for (int id = 0; id < count_of(program.instructions); ++id) {
    if (program.instructions[id].prim == Prim::Input) total += bytes_of(id);
  }
  return total;
}

bool wastes_memory(const Program& program, const Padding& padding, const Padding& tight) {
  const double bytes = buffer_bytes(program, padding);
  return bytes >= kLargeBufferBytes && bytes > kTolerableBufferWaste * buffer_bytes(program, tight);
}

// A slot's latest and first values. Slots that agree in both are taken for the same size.
using Trace = std::pair<int64_t, int64_t>;

// Sizes arrive multiplied out. If 3n were rounded up apart from n, the two would outgrow their
// capacities at different times, and each time would compile. A wrong guess costs only that.
std::optional<int64_t> product_capacity(const Trace& trace, const std::map<Trace, int64_t>& known) {
  for (const auto& [factor, capacity] : known) {
    if (factor.first < 2 || factor.second < 1 || trace.first % factor.first != 0 ||
        trace.second % factor.second != 0) {
      continue;
    }
    const Trace rest{trace.first / factor.first, trace.second / factor.second};
    const auto other = known.find(rest);
    if (rest.first != rest.second && other == known.end()) continue;
    int64_t product = 0;
    if (!__builtin_mul_overflow(capacity, rest.first == rest.second ? rest.first : other->second,
                                &product)) {
      return product;
    }
  }
  return std::nullopt;
}

}  // namespace

CapacityPolicy::CapacityPolicy(const Program& program, const SizeRoles& roles,
                               ArrayRef<int64_t> slots, double speed)
    : program_(program),
      roles_(roles),
      cheap_work_(speed * kCheapWork),
      work_per_review_(speed * kWorkPerReview * count_of(program.instructions)),
      measures_(roles.measures.size()) {
  for (const int64_t value : slots) slots_.push_back({value, value, {value, value}});
}

void CapacityPolicy::observe_slots(ArrayRef<int64_t> slots) {
  for (size_t i = 0; i < slots.size(); ++i) {
    SlotHistory& slot = slots_[i];
    slot.latest = slots[i];
    slot.seen = {std::min(slot.seen.low, slots[i]), std::max(slot.seen.high, slots[i])};
  }
}

void CapacityPolicy::observe_measure(int index, int64_t value) {
  const Range seen = measures_[index].seen.value_or(Range{value, value});
  measures_[index] = {Range{std::min(seen.low, value), std::max(seen.high, value)}, value};
}

std::vector<Range> CapacityPolicy::slot_ranges(Reach reach, int64_t least_capacity) const {
  const auto has_changed = [&](size_t i) { return slots_[i].seen.low != slots_[i].seen.high; };
  std::map<Trace, int64_t> needed;
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (!has_changed(i) || roles_.slots[i] != Role::Length) continue;
    const SlotHistory& slot = slots_[i];
    int64_t& most = needed[{slot.latest, slot.first}];
    most = std::max({most, least_capacity, reach == Reach::Latest ? slot.latest : slot.seen.high});
  }
  std::map<Trace, int64_t> capacities;
  for (const auto& [trace, most] : needed) {
    capacities[trace] = product_capacity(trace, capacities).value_or(power_of_two_above(most));
  }
  std::vector<Range> ranges;
  ranges.reserve(slots_.size());
  for (size_t i = 0; i < slots_.size(); ++i) {
    const SlotHistory& slot = slots_[i];
    if (!has_changed(i) || roles_.slots[i] == Role::Exact) {
      ranges.push_back({slot.latest, slot.latest});
    } else if (roles_.slots[i] == Role::Scalar) {
      ranges.push_back({-kUnbounded - 1, kUnbounded});
    } else {
      ranges.push_back({low_end(slot.seen.low), capacities.at({slot.latest, slot.first})});
    }
  }
  return ranges;
}

std::vector<Range> CapacityPolicy::measure_ranges(int64_t unknown_capacity) const {
  std::vector<Range> ranges;
  for (size_t i = 0; i < measures_.size(); ++i) {
    const auto& [seen, latest] = measures_[i];
    if (roles_.measures[i].role == Role::Exact) {
      ranges.push_back(seen ? Range{latest, latest} : Range{1, 1});
    } else if (seen) {
      ranges.push_back({low_end(seen->low), measure_capacity(seen->high)});
    } else {
      ranges.push_back({0, unknown_capacity});
    }
  }
  return ranges;
}

std::vector<Range> CapacityPolicy::bound_ranges() const {
  std::vector<Range> ranges = measure_ranges(kUnbounded);
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (roles_.measures[i].role != Role::Exact) ranges[i].high = kUnbounded;
  }
  return ranges;
}

Padding CapacityPolicy::choose_slots(const std::vector<Range>& measures) const {
  const auto with = [&](Reach reach, int64_t least_capacity) {
    return pad(program_, roles_, {slot_ranges(reach, least_capacity), measures});
  };
  Padding tight = with(Reach::Latest, 1);
  for (const int64_t capacity : kGenerousCapacities) {
    Padding generous = with(Reach::AllSeen, capacity);
    if (generous.work <= cheap_work_ && !wastes_memory(program_, generous, tight)) return generous;
  }
  Padding wide = with(Reach::AllSeen, 1);
  const bool is_cheap = wide.work <= std::max(cheap_work_, tight.work * kTolerableReach);
  return is_cheap && !wastes_memory(program_, wide, tight) ? wide : tight;
}

std::optional<Padding> CapacityPolicy::choose() const {
  Padding at_bounds = choose_slots(bound_ranges());
  if (measures_.empty() || at_bounds.work <= cheap_work_) return at_bounds;
  if (std::ranges::any_of(measures_, [](const auto& measure) { return !measure.seen; })) {
    return std::nullopt;
  }
  Padding measured = choose_slots(measure_ranges(0));
  return at_bounds.work <= measured.work * kTolerableWaste ? at_bounds : measured;
}

Padding CapacityPolicy::choose_for_probe() const {
  return pad(program_, roles_, {slot_ranges(Reach::Latest, 1), measure_ranges(kProbeCapacity)});
}

Padding CapacityPolicy::choose_bounds() const {
  Padding padding = pad(program_, roles_, {slot_ranges(Reach::Latest, 1), bound_ranges()});
  for (Range& range : padding.capacities.measures) {
    if (range.high == kUnbounded) range.high = kUnboundedCapacity;
  }
  return pad(program_, roles_, padding.capacities);
}

std::optional<Padding> CapacityPolicy::tighter_for_memory(const Padding& used) const {
  bool has_loose_slot = false;
  for (size_t i = 0; i < slots_.size(); ++i) {
    const int64_t capacity = used.capacities.slots[i].high;
    has_loose_slot |= roles_.slots[i] == Role::Length && slots_[i].latest < capacity / 4;
  }
  if (!has_loose_slot || buffer_bytes(program_, used) < kLargeBufferBytes) return std::nullopt;
  Padding tight = pad(program_, roles_, {slot_ranges(Reach::Latest, 1), used.capacities.measures});
  if (tight.work > used.work || !wastes_memory(program_, used, tight)) return std::nullopt;
  return tight;
}

std::optional<Padding> CapacityPolicy::review(const Padding& used) {
  if (auto tight = tighter_for_memory(used)) return tight;
  if (used.work <= cheap_work_) return std::nullopt;
  work_since_review_ += used.work;
  if (work_since_review_ < work_per_review_) return std::nullopt;
  work_since_review_ = 0;
  Padding tight =
      pad(program_, roles_, {slot_ranges(Reach::Latest, 1), measure_ranges(kUnbounded)});
  for (auto& [seen, latest] : measures_) {
    if (seen) seen = {std::min<int64_t>(seen->low, latest), latest};
  }
  if (used.work <= std::max(tight.work, cheap_work_) * kTolerableWaste) return std::nullopt;
  return tight;
}

}  // namespace bellows::pjrt
