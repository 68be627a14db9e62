#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "bellows/ir/program/program.h"

namespace bellows {

/// What the passes took to be equal. A rewritten program is right for each side table that passes.
class Guards {
 public:
  bool hold_for(const SideTable& numbers) const;
  int count() const {
    return count_of(equal_sizes_) + count_of(equal_parameters_) + count_of(fixed_parameters_);
  }

 private:
  friend class Assumptions;

  // Terms that hold no symbol, copied from the programs that were asked about.
  std::vector<SizeTerm> sizes_;
  std::vector<std::pair<int, int>> equal_sizes_;
  std::vector<std::pair<int, int>> equal_parameters_;
  std::vector<std::pair<int, Bits>> fixed_parameters_;
};

/// Answers a pass's questions about the numbers that a key leaves out. An answer is "yes" if it
/// holds for every sample, and then it leaves a guard. When a guard fails, the passes run again
/// with one more sample, so what has been seen to differ is never assumed again.
///
/// Each failure costs the user a new plan, so ask only where a "yes" is unlikely to be chance.
class Assumptions {
 public:
  explicit Assumptions(ArrayRef<SideTable> samples) : samples_(samples) {}

  /// Two size terms. Those that depend on data must be the same formula in the same symbols.
  bool same_size(const Program& program, int a, int b);
  bool size_is(const Program& program, int size, int value);
  /// The value of a size that has had only one, if it fits.
  std::optional<int> fixed_size(const Program& program, int size);
  /// Two instructions, each a Parameter or a Constant, with the same dtype and bits.
  bool same_scalar(const Instruction& a, const Instruction& b);

  Guards take_guards() { return std::move(guards_); }

 private:
  int copy_term(const Program& program, int size);
  bool ask_same_size(const Program& program, int a, int b);
  // Keeps the guards that `ask` adds if it succeeds and they hold for all samples.
  bool try_assuming(FunctionRef<bool()> ask);

  ArrayRef<SideTable> samples_;
  Guards guards_;
};

}  // namespace bellows
