#pragma once

#include <memory>
#include <string>

#include "bellows/ir/attrs.h"
#include "bellows/ir/dtype.h"
#include "bellows/ir/graph/buffer_ref.h"
#include "bellows/ir/numerics.h"
#include "bellows/ir/prim.h"
#include "bellows/ir/size/size.h"
#include "bellows/support/claim.h"
#include "bellows/support/error.h"

namespace bellows {

struct Node;

/// What a failed Check raises. Each `{}` in the message stands for the next detail.
struct CheckInfo {
  ErrorKind kind;
  std::string message;
  std::shared_ptr<Site> site;
};

/// What is known of the elements of a computed integer value. Labels often have one marker that
/// lies apart from the rest, as -100 does, so the range is also given without either end.
struct ElementRanges {
  Range all;
  Range without_lowest;
  Range without_highest;
};

/// Puts the details in the places of the `{}` in a message.
std::string with_details(std::string message, ArrayRef<std::string> details);

/// A claim on a node, or null. An execution stores each value that is claimed from outside of it,
/// and donates each input that is not.
class Value : public Claim<Node> {
 public:
  Value() = default;
  explicit Value(Claim<Node> node) : Claim(std::move(node)) {}

  DType dtype() const;
  const Shape& shape() const;
  const Size& size(int dim) const { return shape()[dim]; }
  int rank() const { return count_of(shape()); }
  Size numel() const { return product(shape()); }
};

/// One value of the graph. What it means never changes, but an execution settles it: it becomes an
/// Input or gets an error, and lets go of its operands. The graph's lock guards all nodes.
struct Node : Claimable {
  Node(Prim prim, DType dtype, ArrayRef<Size> shape);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  bool is_pending() const { return prim != Prim::Input; }
  bool is_computed() const { return prim == Prim::Input && !error; }
  bool is_given() const { return origin >= 0; }
  void settle(BufferRef result);
  void settle(std::shared_ptr<const Error> failure);

  /// For a storage that starts or ceases to have this value. A hold on a pending rearrangement is
  /// also one on its operand.
  void hold();
  void let_go();
  /// Whether it is computed, no scalar, and held by no storage, so that eager would have freed it.
  bool is_pinned() const { return pinned_bytes_ > 0; }

  Prim prim;
  DType dtype;
  Numerics numerics;
  bool has_symbols = false;
  /// Whether a storage has ever had it. Otherwise it is internal to an operator.
  bool was_held = false;
  /// Scratch for the traversal in progress, and -1 outside of one.
  int mark = -1;
  int holders = 0;
  /// Not negative for a Parameter or an Input that a traced call is given, and whose elements will
  /// be others in a replay. So nothing may be concluded from them. See given.h.
  int origin = -1;
  /// The order of recording.
  uint64_t sequence;
  /// The sequence of the newest Check that this depends on, or 0.
  uint64_t newest_check = 0;
  /// For a failed assertion: the last sequence that relied on it.
  uint64_t relied_on_until = 0;
  Bits bits = 0;  ///< Of a Constant or Parameter.
  Shape shape;
  SmallVector<Value, 3> operands;
  Attrs attrs;
  SmallVector<Size, 1> sizes;
  BufferRef buffer;
  std::shared_ptr<const CheckInfo> check;
  std::shared_ptr<const Error> error;
  std::unique_ptr<const ElementRanges> ranges;

 private:
  void pin();
  void unpin();

  int64_t pinned_bytes_ = 0;
};

inline DType Value::dtype() const { return get()->dtype; }
inline const Shape& Value::shape() const { return get()->shape; }

/// Visits the symbols in a node's shape and sizes, and in its operands' shapes.
void for_each_symbol(const Node& node, FunctionRef<void(const std::shared_ptr<Symbol>&)> visit);

/// Visits what must come before a node: its operands, and the definitions and assertions of its
/// symbols. May visit one twice.
void for_each_dependency(const Node& node, FunctionRef<void(const Claim<Node>&)> visit);

/// How many nodes in the process wait to be computed.
int64_t pending_node_count();

/// The pinned nodes of the process. Only pending work keeps them in memory.
struct Pinned {
  int64_t nodes;
  /// Goes by the bounds of sizes that depend on data.
  int64_t bytes;
};
Pinned pinned();

/// How many nodes have ever been made.
uint64_t recorded_node_count();

}  // namespace bellows
