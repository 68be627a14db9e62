#pragma once

#include <memory>
#include <string>

#include "bellows/ir/dtype.h"
#include "bellows/ir/prim.h"
#include "bellows/ir/size/size.h"
#include "bellows/support/error.h"

namespace bellows {

struct Node;

/// The elements of a computed value. Where they live is the runtime's business.
class Buffer {
 public:
  virtual ~Buffer() = default;
  /// Dense, row-major and on the host. May have to copy from a device first.
  virtual const void* data() = 0;
};

/// What a failed Check raises. Each `{}` in the message stands for the next detail.
struct CheckInfo {
  ErrorKind kind;
  std::string message;
  std::shared_ptr<Site> site;
};

/// A reference to a node, which may be null.
class Value {
 public:
  Value() = default;
  explicit Value(std::shared_ptr<Node> node) : node_(std::move(node)) {}

  explicit operator bool() const { return node_ != nullptr; }
  Node* operator->() const { return node_.get(); }
  Node* get() const { return node_.get(); }
  const std::shared_ptr<Node>& shared() const { return node_; }

  DType dtype() const;
  const Shape& shape() const;
  const Size& size(int dim) const { return shape()[dim]; }
  int rank() const { return count_of(shape()); }
  Size numel() const { return product(shape()); }

 private:
  std::shared_ptr<Node> node_;
};

/// One value of the graph. What it means never changes, but an execution settles it: it becomes an
/// Input or gets an error, and lets go of its operands. The graph's lock guards all nodes.
struct Node {
  Node(Prim prim, DType dtype, ArrayRef<Size> shape);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  bool is_computed() const { return prim == Prim::Input && !error; }
  void settle(std::shared_ptr<Buffer> result);
  void settle(std::shared_ptr<const Error> failure);

  Prim prim;
  DType dtype;
  bool has_symbols = false;
  /// Scratch for the traversal in progress, and -1 outside of one.
  int mark = -1;
  /// The order of recording.
  uint64_t sequence;
  /// The sequence of the newest Check that this depends on, or 0.
  uint64_t newest_check = 0;
  /// A Constant or Parameter. For a failed assertion: the last sequence that relied on it.
  Bits bits = 0;
  Shape shape;
  SmallVector<Value, 3> operands;
  Dims attrs;
  SmallVector<Size, 1> sizes;
  std::shared_ptr<Buffer> buffer;
  std::shared_ptr<const CheckInfo> check;
  std::shared_ptr<const Error> error;
};

inline DType Value::dtype() const { return node_->dtype; }
inline const Shape& Value::shape() const { return node_->shape; }

/// Visits the symbols in a node's shape and sizes, and in its operands' shapes.
void for_each_symbol(const Node& node, FunctionRef<void(const std::shared_ptr<Symbol>&)> visit);

/// Visits what must come before a node: its operands, and the definitions and assertions of its
/// symbols. May visit one twice.
void for_each_dependency(const Node& node, FunctionRef<void(const std::shared_ptr<Node>&)> visit);

/// How many nodes in the process wait to be computed.
int64_t pending_node_count();

/// How many nodes have ever been made.
uint64_t recorded_node_count();

}  // namespace bellows
