#pragma once

#include <optional>
#include <vector>

#include "bellows/backends/pjrt/padding/padding.h"

namespace bellows::pjrt {

/// Chooses capacities for one program from the numbers that it has met. Compiles cost seconds, so
/// it is generous where that is cheap. It counts work and never reads a clock, so runs repeat.
class CapacityPolicy {
 public:
  /// The program and the roles must outlive this. The device does `speed` times a CPU's work in
  /// the time of a compile.
  CapacityPolicy(const Program& program, const SizeRoles& roles, ArrayRef<int64_t> slots,
                 double speed = 1);

  void observe_slots(ArrayRef<int64_t> slots);
  void observe_measure(int index, int64_t value);

  /// A padding for the latest slots, or none if measures must be observed first.
  std::optional<Padding> choose() const;

  /// A padding under which to look for the measures, without computing anything else.
  Padding choose_for_probe() const;

  /// The latest slots as they are, and every measure at its bound if it has one.
  Padding choose_bounds() const;

  /// Accounts for one execution. Once a wasteful padding has cost much more than a compile would,
  /// returns a tighter one. So it does at once where its buffers would be nearly all padding.
  std::optional<Padding> review(const Padding& used);

 private:
  struct SlotHistory {
    int64_t first;
    int64_t latest;
    Range seen;
  };

  struct MeasureHistory {
    std::optional<Range> seen;  ///< Since the last review.
    int64_t latest = 0;
  };

  enum class Reach : uint8_t { Latest, AllSeen };

  std::vector<Range> slot_ranges(Reach reach, int64_t least_capacity) const;
  std::vector<Range> measure_ranges(int64_t unknown_capacity) const;
  std::vector<Range> bound_ranges() const;
  std::optional<Padding> tighter_for_memory(const Padding& used) const;
  Padding choose_slots(const std::vector<Range>& measures) const;

  const Program& program_;
  const SizeRoles& roles_;
  double cheap_work_;
  double work_per_review_;
  std::vector<SlotHistory> slots_;
  std::vector<MeasureHistory> measures_;
  double work_since_review_ = 0;
};

}  // namespace bellows::pjrt
