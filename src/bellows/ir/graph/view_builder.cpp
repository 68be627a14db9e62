// The builders of views. Each folds a view of its own kind, so that a round trip leaves no node.

#include <algorithm>

#include "bellows/ir/graph/builder.h"
#include "bellows/ir/graph/expression.h"

namespace bellows {
namespace {

bool is_identity(ArrayRef<int> order) { return std::ranges::is_sorted(order); }

struct Group {
  size_t before;
  size_t after;
};

// The shortest leading parts of two shapes that are equal in size, and leave equal rests.
// Where the expressions for their sizes are identical, values are ignored, or a computed count of 1
// would change the graph.
Group leading_group(ArrayRef<Size> before, ArrayRef<Size> after, bool is_identical) {
  if (before.empty()) return {0, 1};
  if (after.empty()) return {1, 0};
  if (is_identical && before[0] == after[0] && before[0] != 0) return {1, 1};
  const auto match = [&](ArrayRef<Size> a, ArrayRef<Size> b) {
    return is_identical ? product(a) == product(b) : surely_equal(product(a), product(b));
  };
  const auto parts_match = [&](size_t i, size_t j) {
    return match(before.take_front(i), after.take_front(j)) &&
           match(before.drop_front(i), after.drop_front(j));
  };
  if (parts_match(1, 1)) return {1, 1};
  if (before[0] == 1) return {1, 0};
  if (after[0] == 1) return {0, 1};
  for (size_t total = 3; total < before.size() + after.size(); ++total) {
    for (size_t i = 1; i <= std::min(before.size(), total - 1); ++i) {
      if (total - i <= after.size() && parts_match(i, total - i)) return {i, total - i};
    }
  }
  return {before.size(), after.size()};
}

Value grouped_reshape(const Value& x, ArrayRef<Size> shape) {
  // A group that neither splits nor merges alone is merged by a first node and split by a second.
  Shape middle;
  ReshapeAttrs merges;
  ReshapeAttrs splits;
  bool needs_both = false;
  ArrayRef<Size> before = x.shape();
  ArrayRef<Size> after = shape;
  // Once the rests are identical, they stay so.
  bool is_identical = false;
  while (!before.empty() || !after.empty()) {
    is_identical = is_identical || product(before) == product(after);
    const Group group = leading_group(before, after, is_identical);
    const int from = static_cast<int>(group.before);
    const int to = static_cast<int>(group.after);
    if (from > 1 && to > 1) {
      needs_both = true;
      middle.push_back(product(before.take_front(from)));
      merges.groups.push_back({from, 1});
      splits.groups.push_back({1, to});
    } else {
      middle.append(after.begin(), after.begin() + to);
      merges.groups.push_back({from, to});
      splits.groups.append(group.after, {1, 1});
    }
    before = before.drop_front(from);
    after = after.drop_front(to);
  }
  const Value merged = make_node(Prim::Reshape, x.dtype(), middle, {x}, merges);
  return needs_both ? make_node(Prim::Reshape, x.dtype(), shape, {merged}, splits) : merged;
}

}  // namespace

Value broadcast_in_dims(const Value& x, ArrayRef<Size> shape, ArrayRef<int> dims) {
  Shape kept_shape;
  Dims kept_dims;
  for (int i = 0; i < x.rank(); ++i) {
    if (x.size(i) == 1 && shape[dims[i]] != 1) continue;
    kept_shape.push_back(x.size(i));
    kept_dims.push_back(dims[i]);
  }
  if (kept_dims.size() == shape.size() && kept_dims.size() == dims.size()) return x;
  const Value kept = reshape(x, kept_shape);
  if (kept_dims.size() == shape.size()) return kept;
  if (kept->prim != Prim::Broadcast) {
    return make_node(Prim::Broadcast, x.dtype(), shape, {kept}, BroadcastAttrs{kept_dims});
  }
  Dims composed;
  for (const int dim : kept->attrs.as<BroadcastAttrs>().dims) composed.push_back(kept_dims[dim]);
  return make_node(Prim::Broadcast, x.dtype(), shape, {kept->operands[0]},
                   BroadcastAttrs{composed});
}

Value broadcast_to(const Value& x, ArrayRef<Size> shape) {
  if (ArrayRef<Size>(x.shape()) == shape) return x;
  return broadcast_in_dims(x, shape, dims_between(count_of(shape) - x.rank(), count_of(shape)));
}

Value permute(const Value& x, ArrayRef<int> order) {
  if (is_identity(order)) return x;
  if (x->prim == Prim::Permute) {
    Dims composed;
    for (const int dim : order) composed.push_back(x->attrs.as<PermuteAttrs>().order[dim]);
    return permute(x->operands[0], composed);
  }
  Shape shape;
  for (const int dim : order) shape.push_back(x.size(dim));
  if (is_splat(x)) return broadcast_to(x->operands[0], shape);
  return make_node(Prim::Permute, x.dtype(), shape, {x}, PermuteAttrs{order});
}

Value reshape(const Value& x, ArrayRef<Size> shape) {
  if (ArrayRef<Size>(x.shape()) == shape) return x;
  if (x->prim == Prim::Reshape) return reshape(x->operands[0], shape);
  if (is_splat(x)) return broadcast_to(x->operands[0], shape);
  if (x.rank() == 0) return make_node(Prim::Broadcast, x.dtype(), shape, {x});
  return grouped_reshape(x, shape);
}

Value slice(const Value& x, int dim, const Size& start, const Size& length, int stride) {
  if (start == 0 && stride == 1 && length == x.size(dim)) return x;
  Shape shape = x.shape();
  shape[dim] = length;
  if (is_splat(x)) return broadcast_to(x->operands[0], shape);
  return make_node(Prim::Slice, x.dtype(), shape, {x}, SliceAttrs{dim, stride}, {start});
}

Value reverse(const Value& x, int dim) {
  if (x->prim == Prim::Reverse && x->attrs.as<DimAttrs>().dim == dim) return x->operands[0];
  return is_splat(x) ? x : make_node(Prim::Reverse, x.dtype(), x.shape(), {x}, DimAttrs{dim});
}

}  // namespace bellows
