#pragma once

#include <memory>
#include <vector>

#include "bellows/backends/cpu/plan/kernel.h"
#include "bellows/loops/buffers.h"
#include "bellows/runtime/reports/stages.h"

namespace bellows::cpu {

class MachineCode;

struct Access {
  int buffer;
  /// The launch's i-th row of n touches only the i-th of n equal parts of the buffer.
  bool by_rows;
};

enum class LaunchKind : uint8_t {
  Kernel,
  MatMul,
  ArgSort,
  NonZero,
  Convolution,
  Library,
  Attention,
  Recurrence,
  Portable,  ///< A routine in plain C++, for both float32 and float64.
  Check,
  DefineSymbol,
};

enum class Split : uint8_t {
  Rows,        ///< Any range of rows can be done alone.
  Accumulate,  ///< So can it here, but all rows add to one result, so each thread needs its own.
  Whole,       ///< Runs at once, and uses threads if it can.
};

/// A number that a kernel is given when it runs.
struct KernelArgument {
  enum class From : uint8_t { Extent, Parameter } from;
  int index;
};

/// One call of a kernel or a routine.
struct Launch {
  LaunchKind kind;
  int instruction;
  Split split = Split::Whole;
  Extent rows = kOne;
  /// A product's rows here are the columns of its right operand and of its result. So a weight that
  /// a kernel computes, as when it is dequantized, never exists whole.
  bool splits_columns = false;
  /// Its rows are an inner loop, so each thread takes one long range of them.
  bool splits_inner_loop = false;
  /// Roughly `cost` cycles for each of `iterations`.
  Extent iterations = kOne;
  double cost = 0;
  SmallVector<Access> reads;
  SmallVector<Access, 1> writes;
  /// Checks that must have passed, and instructions whose symbols must be defined.
  Dims after;

  /// A routine's operands, and the shape of its result.
  std::vector<View> views;
  SmallVector<Extent> shape;
  /// For a primitive with several results: the buffer of each, or -1 if it is not used.
  Dims results;
  /// What DefineSymbol gives a value.
  Extent symbol = kZero;

  std::vector<KernelArgument> numbers;
  int kernel = -1;
  /// Buffers that a kernel reads only at the place that it writes, and whether it just copies one.
  Dims overwritable;
  bool is_copy = false;

  Dims allocates;
  Dims releases;

  /// Only with BELLOWS_DUMP=1: its description, and the first thread's time in it in this run.
  std::string label;
  mutable double seconds = 0;
};

/// Launches that run together, a block of rows at a time, so that what passes between them stays in
/// cache. A Whole launch is a pipeline of its own.
struct Pipeline {
  std::vector<Launch> launches;
  int scratch_slots = 0;
};

/// What a kernel's launch needs to know of it.
struct KernelPlan {
  Sink sink;
  Combiner combiner;
  DType accumulator;
  std::shared_ptr<const MachineCode> code;
  KernelFunction function = nullptr;
};

/// A program, ready to run for all arguments that pass the guards in `sizes`.
struct Plan {
  SizeTable sizes;
  std::vector<BufferPlan> buffers;
  std::vector<Pipeline> pipelines;
  /// The pipelines, as reports show them.
  Stages stages;
  std::vector<KernelPlan> kernels;
  std::vector<int> outputs;  ///< Buffers.
  /// No pipeline from this one on can fail a check or size a buffer from data.
  int first_safe_pipeline = 0;
};

}  // namespace bellows::cpu
