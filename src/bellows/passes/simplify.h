#pragma once

#include <vector>

#include "bellows/ir/program/program.h"

namespace bellows {

/// Makes uses of a view, an integer or a Bool go to an earlier instruction that computes the same.
/// Floats are left apart: merging a recomputed one with the forward's would undo checkpointing.
///
/// Ensures: instructions keep their positions, and some may be left unused.
void share_repeated_indices(Program& program);

/// Turns `x + scatter_sum(zeros, ...)` into a scatter onto `x`, which saves filling and reading a
/// whole tensor of zeros. The backward of every indexed read makes this pattern.
///
/// Ensures: instructions keep their positions, and some may be left unused.
void accumulate_into_addend(Program& program);

/// Runs all passes in order. With BELLOWS_CHECK=1, verifies the program before and after each.
void simplify(Program& program, ArrayRef<int64_t> slots);

/// Whether each instruction is needed by an output or by a Check.
std::vector<bool> find_live(const Program& program);

}  // namespace bellows
