#include <algorithm>

#include "bellows/backends/pjrt/emit/primitives.h"

namespace bellows::pjrt {
namespace {

// Padding in any dimension of a group but the first lies between its true elements.
bool has_gaps(ArrayRef<PaddedDim> group) {
  return std::ranges::any_of(group.drop_front(), &PaddedDim::is_padded);
}

// Where the elements of a merged dimension lie among the group's padded ones.
Tensor padded_positions(const OpContext& op, ArrayRef<PaddedDim> group, int64_t count) {
  const DType dtype = index_type(std::max(count, element_count(capacities_of(group))));
  Tensor rest = op.function.iota({count}, 0, dtype);
  Tensor positions = op.function.integer(0, dtype);
  int64_t stride = 1;
  for (int dim = count_of(group) - 1; dim > 0; --dim) {
    const Tensor length = op.sizes.length(group[dim], dtype);
    const Tensor coordinate = rest % length;
    positions = positions + coordinate * op.function.integer(stride, dtype);
    rest = rest / length;
    stride *= group[dim].capacity;
  }
  return positions + rest * op.function.integer(stride, dtype);
}

// Where a group's padded elements lie in the dimension that is split.
Tensor dense_positions(const OpContext& op, ArrayRef<PaddedDim> group) {
  const Lengths shape = capacities_of(group);
  const DType dtype = index_type(element_count(shape));
  Tensor positions = op.function.iota(shape, 0, dtype);
  for (int dim = 1; dim < count_of(group); ++dim) {
    positions = positions * op.sizes.length(group[dim], dtype);
    positions = positions + op.function.iota(shape, dim, dtype);
  }
  return reshape(positions, {element_count(shape)});
}

Lengths shape_with(const OpContext& op, int dim, int64_t length) {
  Lengths shape = op.shape;
  shape[dim] = length;
  return shape;
}

}  // namespace

Tensor emit_reshape(const OpContext& op) {
  struct Group {
    ArrayRef<PaddedDim> from;
    ArrayRef<PaddedDim> to;
  };
  SmallVector<Group> groups;
  Lengths merged;
  ArrayRef<PaddedDim> from = op.operand(0).padded_dims;
  ArrayRef<PaddedDim> to = op.padded_dims;
  for (const auto [operand_dims, result_dims] : op.attrs<ReshapeAttrs>().groups) {
    groups.push_back({from.take_front(operand_dims), to.take_front(result_dims)});
    merged.push_back(element_count(capacities_of(groups.back().from)));
    from = from.drop_front(operand_dims);
    to = to.drop_front(result_dims);
  }
  const auto keeps_place = [](const Group& group) {
    return element_count(capacities_of(group.from)) == element_count(capacities_of(group.to)) &&
           (group.from.empty() || !has_gaps(group.from)) &&
           (group.to.empty() || !has_gaps(group.to));
  };
  if (std::ranges::all_of(groups, keeps_place)) return reshape(op.tensor(0), op.shape);

  Tensor x = reshape(op.tensor(0), merged);
  for (int dim = 0; dim < count_of(groups); ++dim) {
    const Group& group = groups[dim];
    const int64_t count = element_count(capacities_of(group.to));
    if (group.from.size() > 1 && has_gaps(group.from)) {
      x = take(x, dim, padded_positions(op, group.from, count));
    } else if (group.to.size() > 1 && has_gaps(group.to)) {
      x = take(x, dim, dense_positions(op, group.to));
    } else {
      x = resize(x, dim, count);
    }
  }
  return reshape(x, op.shape);
}

Tensor emit_slice(const OpContext& op) {
  const auto [dim, stride] = op.attrs<SliceAttrs>();
  const int64_t length = op.shape[dim];
  const int64_t span = (length - 1) * stride + 1;
  const Tensor& x = op.tensor(0);
  const int start = op.instruction.sizes[0];
  if (const auto known = op.sizes.fixed(start)) {
    // Only a failed check leaves the start out of range.
    const int64_t first = std::clamp<int64_t>(*known, 0, x.shape[dim]);
    return slice(resize(x, dim, std::max(x.shape[dim], first + span)), dim, first, length, stride);
  }
  // The true elements are in range, but their padding need not be.
  const int64_t room =
      op.padded_dims[dim].is_padded() ? x.shape[dim] + span : std::max(x.shape[dim], span);
  const Tensor roomy = resize(x, dim, room);
  return slice(dynamic_slice(roomy, dim, op.sizes.value(start), span), dim, 0, length, stride);
}

Tensor emit_reverse(const OpContext& op) {
  const int dim = op.attrs<DimAttrs>().dim;
  const PaddedDim padded_dim = op.padded_dims[dim];
  if (!padded_dim.is_padded()) return reverse(op.tensor(0), {dim});
  const DType dtype = index_type(padded_dim.capacity);
  const Tensor last = op.sizes.length(padded_dim, dtype) - op.function.integer(1, dtype);
  return take(op.tensor(0), dim, last - op.function.iota({padded_dim.capacity}, 0, dtype));
}

Tensor emit_concat(const OpContext& op) {
  const int dim = op.attrs<DimAttrs>().dim;
  SmallVector<Tensor> parts;
  PaddedShape padded_dims;
  for (const Padded* part : op.operands) {
    padded_dims.push_back(part->padded_dims[dim]);
    parts.push_back(resize(part->tensor, shape_with(op, dim, padded_dims.back().capacity)));
  }
  const auto first_padded =
      std::find_if(padded_dims.begin(), padded_dims.end() - 1,
                   [](PaddedDim padded_dim) { return padded_dim.is_padded(); });
  const int in_place = static_cast<int>(first_padded - padded_dims.begin()) + 1;
  Tensor result = concatenate(ArrayRef<Tensor>(parts).take_front(in_place), dim);
  if (in_place == count_of(parts)) return resize(result, op.shape);

  // Each later part overwrites the padding of the one before it.
  int64_t room = 0;
  for (const PaddedDim& padded_dim : padded_dims) room += padded_dim.capacity;
  Tensor start = op.function.integer(result.shape[dim] - first_padded->capacity);
  result = resize(result, dim, room);
  for (int i = in_place; i < count_of(parts); ++i) {
    start = start + op.sizes.length(padded_dims[i - 1]);
    result = dynamic_update(result, parts[i], dim, start);
  }
  return resize(result, op.shape);
}

Tensor emit_update_slice(const OpContext& op) {
  const auto attrs = op.attrs<SliceAttrs>();
  const int dim = attrs.dim;
  const PaddedDim padded_dim = op.operand(1).padded_dims[dim];
  const Tensor& base = op.tensor(0);
  if (padded_dim.capacity == 0) return base;
  const Tensor update = resize(op.tensor(1), shape_with(op, dim, padded_dim.capacity));
  const Tensor start = op.sizes.value(op.instruction.sizes[0]);
  if (attrs.stride == 1 && !padded_dim.is_padded() && padded_dim.capacity <= op.shape[dim]) {
    // XLA writes in place, and would fuse in an update that reads the base under another shape.
    return dynamic_update(base, stored(update), dim, start);
  }
  const DType dtype = index_type(std::max(op.shape[dim], padded_dim.capacity));
  const Tensor zero = op.function.integer(0, dtype);
  const Tensor stride = op.function.integer(attrs.stride, dtype);
  const Tensor offsets = op.function.iota({op.shape[dim]}, 0, dtype) - convert(start, dtype);
  const Tensor positions = offsets / stride;
  Tensor is_written = zero <= offsets;
  is_written = both(is_written, equal(offsets % stride, zero));
  is_written = both(is_written, positions < op.sizes.length(padded_dim, dtype));
  const Tensor placed = take(update, dim, positions);
  return select(broadcast(is_written, op.shape, {dim}), placed, base);
}

}  // namespace bellows::pjrt
