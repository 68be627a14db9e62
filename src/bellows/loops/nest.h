#pragma once

#include <vector>

#include "bellows/loops/extents.h"

namespace bellows {

/// What an address depends on: the counter of a loop, or an op that yields an index. Ops sort
/// before loops.
class Variable {
 public:
  static Variable of_loop(int loop) { return Variable(loop); }
  static Variable of_op(int op) { return Variable(~op); }

  bool is_loop() const { return code_ >= 0; }
  bool is_op() const { return code_ < 0; }
  int loop() const { return code_; }
  int op() const { return ~code_; }
  /// Tells variables apart in keys.
  int code() const { return code_; }
  auto operator<=>(const Variable&) const = default;

 private:
  explicit Variable(int code) : code_(code) {}
  int code_;
};

/// offset + the sum of coefficient * variable, in elements.
struct Affine {
  struct Term {
    Variable variable;
    Extent coefficient;
    auto operator<=>(const Term&) const = default;
  };

  Extent offset = kZero;
  SmallVector<Term, 4> terms;  // Sorted, with no zero.

  Extent coefficient(int loop) const {
    for (const Term& term : terms) {
      if (term.variable == Variable::of_loop(loop)) return term.coefficient;
    }
    return kZero;
  }
};

/// One value in a kernel's body.
struct Op {
  enum Kind : uint8_t { Load, Parameter, Constant, Index, Compute };
  Kind kind;
  DType dtype;
  Prim prim = Prim::Input;
  Dims operands;
  /// A Load's buffer, a Parameter's position, or a Constant's bits.
  Bits source = 0;
  /// Of a Load, or the value of an Index.
  Affine address;
};

struct Loop {
  Extent extent;
  /// The sink combines along it.
  bool is_reduced = false;
};

/// What becomes of a kernel's values.
enum class Sink : uint8_t {
  Store,
  Reduce,   ///< Combined over the reduced loops, then stored.
  Scan,     ///< Combined over the one reduced loop, and stored at each turn.
  Scatter,  ///< Combined into what the target holds.
};

/// A loop nest that writes one buffer. While it is planned, its numbers are Extents and its loops
/// are in the order of memory. `vectorize` then gives it the form that is compiled.
struct Nest {
  SmallVector<Loop> loops;
  std::vector<Op> ops;  // Operands come first.
  /// Values for consecutive places in the target. There are several only after unrolling.
  Dims values;
  Affine target;
  DType dtype;
  Sink sink = Sink::Store;
  Combiner combiner = Combiner::Replace;
  bool is_unique = false;  ///< A Scatter that hits no place twice.
};

/// Visits each address of a nest, the target's last.
template <typename NestType, typename Visit>
void for_each_address(NestType& nest, Visit visit) {
  for (auto& op : nest.ops) {
    if (op.kind == Op::Load || op.kind == Op::Index) visit(op.address);
  }
  visit(nest.target);
}

/// For each op, a bit for each loop that its value changes with.
std::vector<uint64_t> loop_dependence(const Nest& nest);
uint64_t loop_dependence(const Affine& address, ArrayRef<uint64_t> of_ops);

/// Roughly the instructions that a primitive takes for one vector.
int cost_of(Prim prim, DType dtype);

/// The value that a combiner leaves unchanged.
Bits identity_of(Combiner combiner, DType dtype);

Prim prim_of(Combiner combiner);

}  // namespace bellows
