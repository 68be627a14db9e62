#pragma once

#include <string>
#include <vector>

#include "bellows/loops/nest.h"

namespace bellows::cpu {

/// A nest as it is compiled, to `void(void** buffers, const int64_t* numbers, begin, end)`. The
/// target is buffer 0. Kept loops come before reduced ones. In place of each Extent, and of each
/// Parameter's position, stands an index into `numbers`.
struct Kernel {
  struct Number {
    bool is_literal;
    int64_t value;  ///< The literal, or a position among the run-time numbers.
  };

  Nest nest;
  std::vector<Number> numbers;
  /// The loop that runs from `begin` to `end`, or -1 if there are no loops. If it is reduced, the
  /// target is a partial result in `accumulator`, and is combined into.
  int split_loop = -1;
  int vector_loop = -1;
  int lanes = 1;
  DType accumulator;

  /// Equal for kernels that compile to the same code.
  std::string key() const;
};

using KernelFunction = void (*)(void* const* buffers, const int64_t* numbers, int64_t begin,
                                int64_t end);

}  // namespace bellows::cpu
