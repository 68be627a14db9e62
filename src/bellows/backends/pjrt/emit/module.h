#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bellows/backends/pjrt/emit/platform.h"
#include "bellows/backends/pjrt/padding/padding.h"

namespace bellows::pjrt {

/// How a value lies on the devices. It is padded first, and then cut into tiles.
struct Layout {
  Lengths capacities;
  Sharding sharding;

  bool operator==(const Layout&) const = default;
};

struct ModuleOptions {
  Platform platform = Platform::Other;
  int device_count = 1;
  bool may_call_cudnn = false;
  /// Returns only the status, as far as the last measure.
  bool is_probe = false;
  bool donates = false;
  /// Fills all padding with NaN after every instruction, to expose any that leaks.
  bool poisons_padding = false;
  /// The present values of the Parameters, and whether all are to be constants of the module.
  ArrayRef<Bits> parameters;
  bool inlines_parameters = false;
  /// By instruction: inputs that are to be taken with more padding than they need.
  std::map<int, Lengths> input_shapes;
  /// By instruction: inputs that must be taken with this sharding, and those of them that the user
  /// has marked with it.
  std::map<int, Sharding> input_shardings;
  std::map<int, Sharding> marked_inputs;
};

/// A StableHLO module, and how to call it.
///
/// Its arguments are the inputs, then a table of I64 and a table of F32, each unless it is empty.
/// Its results are the program's outputs, then an I64 status unless there are no reports.
struct Module {
  struct Input {
    int instruction;
    Layout layout;
    /// The result that takes its memory, or -1. If a report is bad, that result is the input.
    int result = -1;
  };

  /// A Check's condition and details, or a measure's value.
  struct Report {
    int instruction;
    int measure;   ///< -1 for a Check.
    int position;  ///< In the status.
  };

  std::string text;
  std::vector<Input> inputs;
  std::vector<int> integer_slots;  ///< The I64 table has these, and then the next.
  std::vector<int> integer_parameters;
  std::vector<int> float_parameters;
  std::vector<Report> reports;  ///< In the order of their instructions.
  int status_length = 0;
  /// For each result. Where there is none, the partitioner chooses.
  std::vector<std::optional<Sharding>> result_shardings;
  /// Whether a report can be bad: a false Check, or a measure beyond its capacity.
  bool can_fail = false;
  /// Whether some instruction was recorded with deterministic algorithms on.
  bool is_deterministic = false;
  bool calls_cudnn = false;
  /// By argument: the Parameters whose present values those calls rely on.
  std::map<int, Bits> fixed_parameters;
};

Module emit_module(const Program& program, const SizeRoles& roles, const Padding& padding,
                   const ModuleOptions& options);

/// A module that gives its one argument another layout.
Module emit_rearrangement(DType dtype, const Layout& from, const Layout& to, int device_count);

}  // namespace bellows::pjrt
