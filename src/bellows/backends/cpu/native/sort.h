#pragma once

#include <cstdint>

#include "bellows/ir/dtype.h"

namespace bellows::cpu {

struct Sorting {
  int64_t length;
  int64_t kept;
  bool descending;
  bool needs_only_last = false;
};

/// Writes the [rows, kept] result of `Prim::ArgSort` for dense [rows, length] values. Threads share
/// a long row. The dtype is not a narrow float, and `kept` is at most `length`.
void arg_sort(const void* values, DType dtype, int64_t rows, const Sorting& sorting,
              int64_t* positions);

}  // namespace bellows::cpu
