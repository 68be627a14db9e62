#pragma once

#include "bellows/backends/cpu/run/execution.h"

// How launches are shared among threads and cut into blocks. It is decided at each execution, from
// the true sizes and the present number of threads.

namespace bellows::cpu {

/// How a pipeline's rows are cut. A launch with more rows than the pipeline has a multiple of them.
struct Blocking {
  int64_t rows;
  int64_t block_rows;
  int threads;
  /// Where each scratch slot starts in a thread's scratch memory, and the size of that.
  SmallVector<int64_t, 16> slot_offsets;
  int64_t scratch_bytes = 0;
  /// The threads run one block each at a time, and then share out the staged products.
  bool runs_in_rounds = false;
};

/// Whether a launch is better run by itself: a product with so few rows that moving its weight
/// through each thread's cache would cost more than keeping the rows there saves, or one that
/// goes to the processor's bfloat16 instructions.
bool must_run_alone(const Launch& launch, Execution& execution);

/// How many threads a launch's work repays.
int threads_wanted_by(const Launch& launch, Execution& execution);

/// The rows and threads for running launches together, or nothing if in turn is quicker.
std::optional<Blocking> share_rows(ArrayRef<Launch> launches, Execution& execution);
Blocking share_rows_of(const Launch& launch, Execution& execution);

/// Sets the rest, once the buffers that stay whole have their memory. May lower the threads.
void lay_out_blocks(ArrayRef<Launch> launches, int scratch_slots, Execution& execution,
                    Blocking& blocking);

/// Whether a weight's gradient is too large for each of so many threads to have a copy. Its blocks
/// are then *staged*: copied side by side, and multiplied by all threads after each round.
bool is_staged(const Launch& launch, Execution& execution, int threads);

}  // namespace bellows::cpu
