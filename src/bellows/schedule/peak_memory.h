#pragma once

#include "bellows/schedule/flow.h"

// By how many bytes memory grows, at most, while a flow runs in one order or another.

namespace bellows {

/// When a back end runs each stored item. A fusible one runs with its first user.
enum class Timing : uint8_t {
  /// As recorded, with each tensor stored. The peak is the largest rise from any earlier low.
  Eager,
  Recorded,
  Listed,    ///< In the order of the program's instructions.
  Earliest,  ///< As soon as its operands are there, so that all independent work overlaps.
  Latest,    ///< As late as its users allow.
};

/// For the items from `begin` up to `end`, run as a program of their own.
double peak_memory(const Flow& flow, int begin, int end, Timing timing);

}  // namespace bellows
