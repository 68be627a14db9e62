#pragma once

#include <vector>

#include "bellows/schedule/flow.h"

namespace bellows {

/// How a program runs so that it needs little more memory than eager would. By default it runs
/// whole, in the order that it has.
struct Schedule {
  /// The work is put in the order of its recording.
  bool follows_recording = false;
  /// The instructions to compute in each execution before the last one.
  std::vector<std::vector<int>> early_pieces;
};

/// A back end reorders and fuses within an execution, so a program is cut wherever some order that
/// it might choose would hold too much, or would copy a large buffer to write a few elements.
Schedule choose_schedule(const Program& program, ArrayRef<Recording> recordings, PassTarget target);

}  // namespace bellows
