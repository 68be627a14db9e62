#pragma once

#include <iosfwd>
#include <string>
#include <vector>

#include "bellows/ir/attrs.h"
#include "bellows/ir/dtype.h"
#include "bellows/ir/numerics.h"
#include "bellows/ir/prim.h"
#include "bellows/support/containers.h"

namespace bellows {

/// One term in computing a program's sizes. `left` and `right` name earlier terms, except that
/// - a Slot is entry `left` of the side table;
/// - a Literal is `left` itself;
/// - a Symbol is the value of instruction `left`, and at most term `right`, perhaps kUnbounded.
struct SizeTerm {
  enum Kind : uint8_t {
    Slot,
    Literal,
    Symbol,
    Add,
    Mul,
    FloorDiv,
    Min,
    Max,
    IsZero,
    IsNotPositive,
  };
  Kind kind;
  int left = 0;
  int right = 0;

  /// Whether `left` and `right` both name terms.
  static bool is_operation(Kind kind) { return kind != Slot && kind != Literal && kind != Symbol; }
  /// Whether only `left` matters.
  static bool is_unary(Kind kind) { return kind == IsZero || kind == IsNotPositive; }
};

/// Applies an operation. Wraps on overflow, and a divisor of 0 gives 0.
int64_t apply(SizeTerm::Kind kind, int64_t left, int64_t right);

/// A node, with its run-time numbers taken out. Two dimensions that must be equal need not name the
/// same term, and one may be a slot where the other is symbolic.
struct Instruction {
  Prim prim;
  DType dtype;
  /// An Input that nothing needs after this program, so that its memory may be reused.
  bool donated = false;
  Numerics numerics;
  Dims operands;  ///< Earlier instructions.
  Dims shape;     ///< Size terms.
  Attrs attrs;
  Dims sizes;     ///< Size terms.
  Dims after;     ///< Earlier Checks on sizes. Until they have passed, the shapes may not fit.
  Bits bits = 0;  ///< Of a Constant.
  /// The position of an Input among the inputs, or of a Parameter among the parameters.
  int argument = 0;
  /// The recorded instruction that this one came from, and that is blamed if it fails.
  int origin = 0;

  int rank() const { return count_of(shape); }
};

/// A graph as back ends see it: all that a cache key holds, and nothing else. Every Check is a
/// root. The instruction that defines a Symbol is an output, and comes before all that name it.
struct Program {
  std::vector<SizeTerm> sizes;
  std::vector<Instruction> instructions;
  std::vector<int> outputs;  ///< Distinct, and never an Input.
};

/// The numbers that a key leaves out: those of one execution.
struct SideTable {
  std::vector<int64_t> slots;
  std::vector<Bits> parameters;
};

/// The value of each size term. A Symbol gets what `guess` makes of its bound, so a program that
/// has one needs that.
std::vector<int64_t> values_of_terms(const Program& program, ArrayRef<int64_t> slots,
                                     FunctionRef<int64_t(int64_t bound)> guess = {});

/// With the numbers of `slots` in their places, or without any as `$0`, `$1`, ...
std::string program_text(const Program& program, ArrayRef<int64_t> slots);
std::ostream& operator<<(std::ostream& stream, const Program& program);

}  // namespace bellows
