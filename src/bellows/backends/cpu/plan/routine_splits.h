#pragma once

#include "bellows/backends/cpu/plan/plan.h"
#include "bellows/loops/stored_values.h"

// The routines that can run a block of rows at a time, and so can join pipelines. Each function
// sets a launch's split, its cost, and which buffers it touches by rows.

namespace bellows::cpu {

void split_product(Launch& launch, StoredValues& values);
void split_sort(Launch& launch, StoredValues& values);

/// A product of two matrices, with no batch.
inline bool is_plain_product(const Launch& launch) {
  return launch.kind == LaunchKind::MatMul && launch.shape.size() == 2;
}

/// One whose blocks of rows all meet the same right operand, which is packed first.
inline bool packs_weight(const Launch& launch) {
  return is_plain_product(launch) && launch.split == Split::Rows && !launch.splits_columns;
}

}  // namespace bellows::cpu
