#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "bellows/ir/program/program.h"
#include "bellows/runtime/buffer.h"

namespace bellows {

/// The side table of one execution.
struct Arguments {
  std::vector<int64_t> slots;
  std::vector<Bits> parameters;
  /// A back end that takes a donated input's memory leaves the buffer spent. It may do so only once
  /// no Check can fail, and only if it is the sole owner of that memory.
  std::vector<ResidentBuffer*> inputs;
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
  std::vector<std::shared_ptr<Buffer>> outputs;
  std::optional<Failure> failure;
  bool planned = false;   ///< A cached plan did not fit these arguments, and was made anew.
  bool compiled = false;  ///< New machine code was needed. A hit in the disk cache is none.
};

/// A back end's work on one program, kept for all executions of it. Runs under the graph's lock.
class Executable {
 public:
  virtual ~Executable() = default;
  /// An error that is thrown leaves the graph pending.
  virtual Outcome run(const Arguments& arguments) = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;
  virtual std::unique_ptr<Executable> prepare(Program program) = 0;
  /// Returns once every execution has ended, for a back end whose `run` returns sooner.
  virtual void wait() {}
};

/// The back end must outlive all use.
void set_backend(Backend* backend);

/// Returns once every execution has ended. The caller holds the graph's lock.
void wait_for_backend();

}  // namespace bellows
