#pragma once

#include <iosfwd>
#include <string_view>
#include <vector>

#include "bellows/ir/program/program.h"
#include "bellows/passes/assumptions.h"

namespace bellows {

struct Pass {
  std::string_view name;
  Program (*run)(const Program&, Assumptions&);
  /// If it is given, the pass is skipped unless it holds for some instruction. A pass copies the
  /// whole program, which a loop of a new length would pay for at each step.
  bool (*starts_from)(const Program&, const Instruction&) = nullptr;
};

/// What recording, and the choice of passes and of schedules, need to know of a back end.
struct PassTarget {
  /// Merging dimensions moves no element. That is not so where dimensions are padded.
  bool has_free_reshapes = false;
  /// Elementwise work is sure to be computed inside a reduction that reads it.
  bool fuses_into_reductions = false;
  /// A sort needs all its keys and positions in memory, however few of them it keeps.
  bool sorts_whole_operands = false;
  /// Products, convolutions and attention read their operands as they are stored: in a narrow
  /// dtype, without padding, or with fewer heads than the queries have.
  bool reads_operands_as_stored = false;
  /// They multiply BF16 and F16 as they are.
  bool multiplies_narrow_floats = false;
  /// F64 is slow or emulated, so a formula for narrower floats must do without it.
  bool avoids_float64 = false;
  /// Equal computations become one, which would undo activation checkpointing.
  bool merges_equal_work = false;
};

/// All passes for a back end, in order.
std::vector<Pass> passes_for(PassTarget target);

struct PassOptions {
  /// Verifies the program as recorded and after each pass, and names the one that broke it.
  bool verifies = false;
  /// Gets the program as recorded, each pass's time, and the program after each that changed it.
  std::ostream* dump = nullptr;
};

struct OptimizedProgram {
  Program program;
  Guards guards;
};

/// The guards hold for all `samples`, of which the last is that of the present execution.
OptimizedProgram run_passes(ArrayRef<Pass> passes, Program program, ArrayRef<SideTable> samples,
                            PassOptions options);

}  // namespace bellows
