#include "bellows/loops/stored_values.h"

#include "bellows/ir/graph/expression.h"

namespace bellows {

StoredValues::StoredValues(const Program& program, Extents& extents, Placement placement)
    : program_(program),
      extents_(extents),
      placement_(std::move(placement)),
      buffer_of_(program.instructions.size(), -1) {}

int StoredValues::new_buffer(int id) {
  buffers.push_back({at(id).dtype, extents_.numel_of(at(id))});
  return count_of(buffers) - 1;
}

View StoredValues::dense_view(int buffer, int id, const Dims& order) {
  View view{buffer, kZero, extents_.shape_of(at(id)), SmallVector<Extent>(order.size())};
  Extent stride = kOne;
  for (const int dim : llvm::reverse(order)) {
    view.strides[dim] = stride;
    stride = extents_.mul(stride, view.shape[dim]);
  }
  return view;
}

View StoredValues::own_view(int id) {
  if (buffer_of_[id] < 0) {
    buffer_of_[id] = new_buffer(id);
    if (at(id).prim == Prim::Input) {
      buffers.back().input = at(id).argument;
      buffers.back().is_donated = at(id).donated;
    }
  }
  return dense_view(buffer_of_[id], id, order(id));
}

void StoredValues::store_row_major(int id) {
  store(id);
  placement_.order[id] = dims_between(0, at(id).rank());
}

View StoredValues::temporary(int id) {
  return dense_view(new_buffer(id), id, dims_between(0, at(id).rank()));
}

void StoredValues::add_checks(int id, Dims& after) const {
  after.append(at(id).after);
  if (at(id).prim == Prim::Check && at(at(id).operands[1]).prim == Prim::Check) {
    after.push_back(at(id).operands[1]);
  }
}

std::optional<View> StoredValues::view_of(int id, Dims& after) {
  if (!is_stored(id)) return view_through(id, after);
  // The buffer may be another's, whose launch knows nothing of the checks on the way.
  for (int alias = id; is_alias(at(alias)); alias = at(alias).operands[0]) add_checks(alias, after);
  return own_view(id);
}

std::optional<View> StoredValues::view_through(int id, Dims& after) {
  const Instruction& instruction = at(id);
  if (!is_alias(instruction)) return std::nullopt;
  std::optional<View> found = view_of(instruction.operands[0], after);
  if (!found) return std::nullopt;
  add_checks(id, after);
  View& view = *found;

  const SmallVector<Extent> strides = view.strides;
  if (instruction.prim == Prim::Broadcast) {
    view.strides.assign(instruction.rank(), kZero);
    const ArrayRef<int> dims = instruction.attrs.as<BroadcastAttrs>().dims;
    for (int dim = 0; dim < count_of(dims); ++dim) view.strides[dims[dim]] = strides[dim];
  } else if (instruction.prim == Prim::Permute) {
    const ArrayRef<int> order = instruction.attrs.as<PermuteAttrs>().order;
    for (int dim = 0; dim < count_of(order); ++dim) view.strides[dim] = strides[order[dim]];
  } else if (instruction.prim == Prim::Slice) {
    const auto [dim, stride] = instruction.attrs.as<SliceAttrs>();
    const Extent start = extents_.of(instruction.sizes[0]);
    view.offset = extents_.add(view.offset, extents_.mul(start, strides[dim]));
    view.strides[dim] = extents_.mul(strides[dim], extents_.literal(stride));
  } else if (instruction.prim == Prim::Reverse ||
             (instruction.prim == Prim::Reshape && !reshape_strides(view, instruction))) {
    return std::nullopt;
  }
  view.shape = extents_.shape_of(instruction);
  return found;
}

bool StoredValues::reshape_strides(View& view, const Instruction& reshape) {
  const SmallVector<Extent> shape = extents_.shape_of(reshape);
  SmallVector<Extent> strides(shape.size());
  int from = 0;
  int to = 0;
  for (const auto [operand_dims, result_dims] : reshape.attrs.as<ReshapeAttrs>().groups) {
    const int from_end = from + operand_dims;
    const int to_end = to + result_dims;
    Extent stride = kZero;
    Extent merged = kOne;
    for (int dim = from_end - 1; dim >= from; --dim) {
      const bool fits =
          merged != kOne && extents_.equal(view.strides[dim], extents_.mul(stride, merged));
      if (!fits && from_end - from > 1 && extents_.equal(view.shape[dim], kOne)) continue;
      if (!fits && merged != kOne) return false;
      if (!fits) stride = view.strides[dim];
      merged = extents_.mul(merged, view.shape[dim]);
    }
    for (int dim = to_end - 1; dim >= to; --dim) {
      strides[dim] = stride;
      stride = extents_.mul(stride, shape[dim]);
    }
    from = from_end;
    to = to_end;
  }
  view.strides = strides;
  return true;
}

bool StoredValues::is_dense(const View& view) {
  Extent stride = kOne;
  for (int dim = count_of(view.shape) - 1; dim >= 0; --dim) {
    if (!extents_.equal(view.strides[dim], stride) && !extents_.equal(view.shape[dim], kOne)) {
      return false;
    }
    stride = extents_.mul(stride, view.shape[dim]);
  }
  return true;
}

bool StoredValues::spans(int buffer, Extent rows, Extent stride) {
  return stride != kZero && extents_.equal(extents_.mul(rows, stride), buffers[buffer].elements);
}

}  // namespace bellows
