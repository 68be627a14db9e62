#include <algorithm>

#include "bellows/backends/pjrt/emit/primitives.h"

namespace bellows::pjrt {
namespace {

// Gather and Scatter give an index for every element, but most of those are broadcast. XLA is much
// faster when it is told to move whole windows, so the elements' dimensions are sorted by kind.
struct Addressing {
  Dims index_dims;   // Dimensions of the elements along which the address jumps.
  Dims window_dims;  // Those that run along one dimension of the source, in the source's order.
  Dims indexed;      // The other dimensions of the source.
  Lengths index_shape;
  SmallVector<Tensor> indices;  // One for each of `indexed`, in `index_shape`.
};

// A dimension that neither an index nor the source depends on repeats an address.
enum class Repeats : uint8_t { Drop, Keep };

Addressing address(const OpContext& op, ArrayRef<int> follows, ArrayRef<const Padded*> indices,
                   const Lengths& shape, Repeats repeats) {
  Addressing result;
  for (int dim = 0; dim < count_of(shape); ++dim) {
    const auto followers = std::ranges::count(follows, dim);
    const bool varies =
        std::ranges::any_of(indices, [&](const Padded* index) { return !index->is_uniform[dim]; });
    if (varies || followers > 1 || (followers == 0 && repeats == Repeats::Keep)) {
      result.index_dims.push_back(dim);
      result.index_shape.push_back(shape[dim]);
    }
  }
  Lengths compact(shape.size(), 1);
  for (const int dim : result.index_dims) compact[dim] = shape[dim];

  for (int dim = 0; dim < count_of(follows); ++dim) {
    const auto* found = std::ranges::find(result.index_dims, follows[dim]);
    if (follows[dim] < 0) {
      result.indices.push_back(reshape(resize(indices[0]->tensor, compact), result.index_shape));
      indices = indices.drop_front();
    } else if (found != result.index_dims.end()) {
      const auto position = static_cast<int>(found - result.index_dims.begin());
      result.indices.push_back(
          op.function.iota(result.index_shape, position, index_type(shape[follows[dim]])));
    } else {
      result.window_dims.push_back(follows[dim]);
      continue;
    }
    result.indexed.push_back(dim);
  }
  return result;
}

Dims index_then_window_dims(const Addressing& addressing) {
  Dims dims = addressing.index_dims;
  dims.append(addressing.window_dims);
  return dims;
}

// XLA leaves open which of two writes to one place wins, so all but the last are dropped.
Tensor is_last_write(const Addressing& addressing, const Tensor& base) {
  Function& function = *base.function;
  Lengths places;
  for (const int dim : addressing.indexed) places.push_back(base.shape[dim]);
  const Dims all = dim_range(0, count_of(places));
  const int64_t count = element_count(addressing.index_shape);
  const Tensor order =
      reshape(function.iota({count}, 0, index_type(count)), addressing.index_shape);
  const Tensor last = scatter(broadcast(function.integer(-1, order.dtype), places), order, all,
                              addressing.indices, Combiner::Max);
  return equal(gather(last, all, addressing.indices), order);
}

}  // namespace

Tensor emit_gather(const OpContext& op) {
  const ArrayRef<int> follows = op.attrs<GatherAttrs>().follows;
  const auto indices = ArrayRef<const Padded*>(op.operands).drop_front();
  const Addressing addressing = address(op, follows, indices, op.shape, Repeats::Drop);
  Lengths source_shape = op.tensor(0).shape;
  for (int dim = 0; dim < count_of(follows); ++dim) {
    if (std::ranges::count(addressing.indexed, dim) == 0) {
      source_shape[dim] = op.shape[follows[dim]];
    }
  }
  Tensor result = resize(op.tensor(0), source_shape);
  if (!addressing.indexed.empty()) result = gather(result, addressing.indexed, addressing.indices);
  return broadcast(result, op.shape, index_then_window_dims(addressing));
}

Tensor emit_scatter(const OpContext& op) {
  const int rank = op.instruction.rank();
  const auto [follows, combiner, is_unique] = op.attrs<ScatterAttrs>();
  const PaddedShape& padded_dims = op.operand(1).padded_dims;
  if (op.tensor(1).is_empty()) return op.tensor(0);

  Lengths shape = op.tensor(1).shape;
  for (int dim = 0; dim < rank; ++dim) {
    if (follows[dim] >= 0) shape[follows[dim]] = std::min(shape[follows[dim]], op.shape[dim]);
  }
  const auto indices = ArrayRef<const Padded*>(op.operands).drop_front(2);
  Addressing addressing = address(op, follows, indices, shape, Repeats::Keep);
  Tensor base = op.tensor(0);
  if (addressing.indexed.empty()) {
    Lengths with_unit = op.shape;
    with_unit.insert(with_unit.begin(), 1);
    base = reshape(base, with_unit);
    addressing.indexed = {0};
    addressing.indices = {broadcast(op.function.integer(0), addressing.index_shape)};
  }

  const auto keep_only = [&](const Tensor& is_kept) {
    if (!is_kept) return;
    Tensor& first = addressing.indices[0];
    first = select(is_kept, first, op.function.integer(-1, first.dtype));
  };
  for (int i = 0; i < count_of(addressing.index_dims); ++i) {
    keep_only(op.sizes.within(padded_dims[addressing.index_dims[i]], addressing.index_shape, i));
  }
  if (combiner == Combiner::Replace && !is_unique) keep_only(is_last_write(addressing, base));
  Tensor update = transpose(resize(op.tensor(1), shape), index_then_window_dims(addressing));
  // XLA turns this into the update of a slice, and `emit_update_slice` says what that risks.
  if (element_count(addressing.index_shape) == 1) {
    update = stored(update);
    for (Tensor& index : addressing.indices) index = stored(index);
  }
  Tensor result = scatter(base, update, addressing.indexed, addressing.indices, combiner,
                          is_unique || combiner == Combiner::Replace);
  result = reshape(result, op.shape);

  // A window may be shorter than the base, and then its padding has landed on true elements.
  for (int dim = 0; dim < rank; ++dim) {
    if (std::ranges::count(addressing.window_dims, follows[dim]) == 0) continue;
    const PaddedDim window = padded_dims[follows[dim]];
    if (window.is_padded() && window.term != op.padded_dims[dim].term) {
      result = select(op.sizes.within(window, op.shape, dim), result, op.tensor(0));
    }
  }
  return result;
}

}  // namespace bellows::pjrt
