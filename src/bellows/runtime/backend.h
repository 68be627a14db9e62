#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "bellows/ir/program/program.h"
#include "bellows/passes/driver.h"
#include "bellows/runtime/buffer.h"
#include "bellows/runtime/reports/stages.h"
#include "bellows/support/error.h"

namespace bellows {

/// All that one execution is given.
struct Arguments : SideTable {
  /// A donated input is moved here, and any other is shared. Once no Check can fail, a back end may
  /// drop a donated input, and may take its memory if this is the sole owner.
  std::vector<BufferRef> inputs;
};

/// The instruction at which an execution stopped.
struct Failure {
  /// No one instruction is to blame, as when a compiler refuses the program.
  static constexpr int kAll = -1;

  int instruction;
  /// The details of a false Check.
  std::vector<int64_t> details;
  /// Any other cause, such as a lack of memory.
  std::optional<Error> error;
};

struct Outcome {
  /// One for each of the program's outputs, or none after a failure.
  std::vector<BufferRef> outputs;
  std::optional<Failure> failure;
  bool planned = false;   ///< A cached plan did not fit these arguments, and was made anew.
  bool compiled = false;  ///< New machine code was needed. A hit in the disk cache is none.
};

/// A back end's work on one program, kept for all executions of it. Runs under the graph's lock.
class Executable {
 public:
  virtual ~Executable() = default;
  /// An error that is thrown leaves the graph pending.
  virtual Outcome run(Arguments& arguments, StageTimer& timer) = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;
  virtual PassTarget pass_target() const = 0;
  /// The program has been through the passes. The back end must outlive the executable.
  virtual std::unique_ptr<Executable> prepare(Program program) = 0;
  /// Returns once every execution has ended, for a back end whose `run` returns sooner.
  virtual void wait() {}
};

}  // namespace bellows
