// Operators that join, repeat, shift or embed tensors without looking at their values.

#include <algorithm>

#include "bellows/ir/size/geometry.h"
#include "bellows/runtime/recording/short_sizes.h"
#include "bellows/torch/lowering/view_rules.h"
#include "bellows/torch/ops/places.h"

namespace bellows {
namespace {

DType common_type(const std::vector<Operand>& tensors) {
  require(!tensors.empty());
  DType dtype = tensors[0].dtype();
  for (const Operand& tensor : tensors) {
    dtype = promote_types(dtype, tensor.dtype());
  }
  return dtype;
}

Layout common_layout(const std::vector<Operand>& tensors) {
  const MemoryFormat format = suggested_format(tensors[0]);
  const bool is_shared =
      format != MemoryFormat::Contiguous &&
      std::ranges::all_of(tensors, [&](const Operand& t) { return suggested_format(t) == format; });
  return is_shared ? layout_of(format, tensors[0].rank()) : Layout();
}

Result cat(const std::vector<Operand>& tensors, int64_t dim) {
  const DType dtype = common_type(tensors);
  const int rank = std::ranges::max_element(tensors, {}, &Operand::rank)->rank();
  const int axis = wrap_dim(dim, rank);
  SmallVector<Value> parts;
  for (const Operand& tensor : tensors) {
    // An empty vector may be joined with anything.
    if (tensor.rank() == 1 && rank > 1 && force_condition(is_equal(tensor.size(0), 0))) {
      continue;
    }
    require(rank > 0 && tensor.rank() == rank);
    parts.push_back(with_carried_length(tensor.as(dtype), axis));
    for (int d = 0; d < rank; ++d) {
      if (d != axis && tensor.size(d) != parts[0].size(d)) {
        require_size(is_equal(tensor.size(d), parts[0].size(d)), ErrorKind::Runtime,
                     "Sizes of tensors must match except in dimension {}. Expected size {} but got "
                     "size {} for tensor number {} in the list.",
                     {axis, parts[0].size(d), tensor.size(d), &tensor - tensors.data()});
      }
    }
  }
  return {concat(parts, axis), common_layout(tensors)};
}
LOWER(cat, "cat");

Result stack(const std::vector<Operand>& tensors, int64_t dim) {
  const DType dtype = common_type(tensors);
  const int rank = tensors[0].rank();
  const int axis = wrap_dim(dim, rank + 1);
  SmallVector<Value> parts;
  for (const Operand& tensor : tensors) {
    require(tensor.rank() == rank);
    require_equal(tensor.shape(), tensors[0].shape());
    parts.push_back(unsqueeze(tensor.as(dtype), axis));
  }
  // Eager concatenates, then splits the joined dimension.
  Layout layout;
  for (const int d : axis < rank ? common_layout(tensors) : Layout()) {
    if (d == axis) {
      layout.push_back(axis);
    }
    layout.push_back(d < axis ? d : d + 1);
  }
  return {concat(parts, axis), layout};
}
LOWER(stack, "stack");

Value repeat(const Operand& self, const Shape& repeats) {
  const int added = count_of(repeats) - self.rank();
  require(added >= 0);
  Shape tiled;
  Shape merged;
  Dims dims;
  for (int d = 0; d < count_of(repeats); ++d) {
    require_size(is_at_most(0, repeats[d]), ErrorKind::Runtime,
                 "Trying to create tensor with negative dimension {}", {repeats[d]});
    if (d < added || repeats[d] != 1) {
      tiled.push_back(repeats[d]);
    }
    if (d >= added) {
      dims.push_back(count_of(tiled));
      tiled.push_back(self.size(d - added));
    }
    merged.push_back(d < added ? repeats[d] : repeats[d] * tiled.back());
  }
  return reshape(broadcast_in_dims(self.value(), tiled, dims), merged);
}
LOWER(repeat, "repeat");

Result flip(const Operand& self, const Ints& dims) {
  Value result = self.value();
  Dims seen;
  for (const int64_t dim : dims) {
    const int axis = wrap_dim(dim, self.rank());
    require(std::ranges::find(seen, axis) == seen.end());
    seen.push_back(axis);
    if (self.rank() > 0) {
      result = reverse(result, axis);
    }
  }
  return {result, layout_like(self)};
}
LOWER(flip, "flip");

Value rolled(const Value& x, int dim, const Size& shift) {
  const Size& length = x.size(dim);
  const Size moved = mod(shift, max(length, 1));
  return concat({slice(x, dim, length - moved, moved), slice(x, dim, 0, length - moved)}, dim);
}

Result roll(const Operand& self, const Shape& shifts, const Ints& dims) {
  if (dims.empty()) {
    require(shifts.size() == 1);
    return reshape(rolled(flatten(self.value()), 0, shifts[0]), self.shape());
  }
  require(shifts.size() == dims.size() && self.rank() > 0);
  Value result = self.value();
  for (size_t i = 0; i < dims.size(); ++i) {
    result = rolled(result, wrap_dim(dims[i], self.rank()), shifts[i]);
  }
  return {result, layout_of(suggested_format(self), self.rank())};
}
LOWER(roll, "roll");

Result constant_pad(const Operand& self, const Shape& pads, const Operand& value) {
  require(pads.size() % 2 == 0 && count_of(pads) <= 2 * self.rank());
  const Value fill = converted_scalar(value, self.dtype());
  Value result = self.value();
  bool grows = false;
  for (int i = 0; i < count_of(pads); i += 2) {
    const int dim = self.rank() - 1 - i / 2;
    const Size before = max(pads[i], 0);
    const Size after = max(pads[i + 1], 0);
    const Size kept = self.size(dim) + (pads[i] - before) + (pads[i + 1] - after);
    require_size(is_at_most(0, kept), ErrorKind::Runtime, "narrow(): length must be non-negative.");
    result = slice(result, dim, before - pads[i], kept);
    if (after != 0 || before != 0) result = with_carried_length(result, dim);
    result = padded(result, dim, before, after, fill);
    grows = grows || before != 0 || after != 0;
  }
  return {result, grows ? layout_of(suggested_format(self), self.rank()) : layout_like(self)};
}
LOWER(constant_pad, "constant_pad_nd");

Size wrapped(const Size& position, const Size& length) {
  return position + is_less(position, 0) * length;
}

Value with_slice(const Value& base, const Operand& source, int64_t dim, const Size& start,
                 const Size& end, int64_t step) {
  require(base.rank() > 0 && step > 0 && step <= std::numeric_limits<int>::max());
  const int axis = wrap_dim(dim, base.rank());
  const SliceSpan span = slice_span(base.size(axis), start, end, step);
  require(source.rank() == base.rank());
  require_equal(source.shape(), with_size(base.shape(), axis, span.length));
  return update_slice(base, source.as(base.dtype()), axis, span.start, static_cast<int>(step));
}

Value narrow_copy(const Operand& self, int64_t dim, const Size& start, const Size& length) {
  require(self.rank() > 0);
  const int axis = wrap_dim(dim, self.rank());
  const Size& size = self.size(axis);
  require_size(both(is_at_most(0 - size, start), is_at_most(start, size)), ErrorKind::Index,
               "start out of range (expected to be in range of [-{}, {}], but got {})",
               {size, size, start});
  const Size first = wrapped(start, size);
  require_size(both(is_at_most(0, length), is_at_most(first + length, size)), ErrorKind::Runtime,
               "start ({}) + length ({}) exceeds dimension size ({}).", {first, length, size});
  return slice(self.value(), axis, first, length);
}
LOWER(narrow_copy, "narrow_copy");

Value slice_backward(const Operand& gradient, const Shape& sizes, int64_t dim, const Size& start,
                     const Size& end, int64_t step) {
  return with_slice(zeros(sizes, gradient.dtype()), gradient, dim, start, end, step);
}
LOWER(slice_backward, "slice_backward");

// These operators copy the gaps between the elements too, which a layout cannot say. PyTorch's own
// composite then does it with views.
Layout exact_layout(const Operand& self) {
  require(dense_order({self.shape(), self.strides()}).has_value());
  return layout_like(self);
}

Result slice_scatter(const Operand& self, const Operand& source, int64_t dim,
                     const std::optional<Size>& start, const std::optional<Size>& end,
                     int64_t step) {
  return {with_slice(self.value(), source, dim, start.value_or(0), end.value_or(kUnbounded), step),
          exact_layout(self)};
}
LOWER(slice_scatter, "slice_scatter");

Value with_selected(const Value& base, const Operand& source, int64_t dim, const Size& index) {
  require(source.rank() == base.rank() - 1);
  const int axis = wrap_dim(dim, base.rank());
  const Size& length = base.size(axis);
  require_size(both(is_at_most(0 - length, index), is_less(index, length)), ErrorKind::Index,
               "select(): index {} out of range for a dimension of size {}", {index, length});
  require_equal(source.shape(), without_dim(base.shape(), axis));
  const Value is_selected = eq(iota(length), size_value(wrapped(index, length)));
  return select(broadcast_in_dims(is_selected, base.shape(), {axis}),
                unsqueeze(source.as(base.dtype()), axis), base);
}

Value select_backward(const Operand& gradient, const Shape& sizes, int64_t dim, const Size& index) {
  return with_selected(zeros(sizes, gradient.dtype()), gradient, dim, index);
}
LOWER(select_backward, "select_backward");

Result select_scatter(const Operand& self, const Operand& source, int64_t dim, const Size& index) {
  return {with_selected(self.value(), source, dim, index), exact_layout(self)};
}
LOWER(select_scatter, "select_scatter");

Value with_diagonal(const Value& base, const Operand& source, int64_t offset, int64_t dim1,
                    int64_t dim2) {
  const int rows = wrap_dim(dim1, base.rank());
  const int columns = wrap_dim(dim2, base.rank());
  require(rows != columns && source.rank() == base.rank() - 1);
  const Size first_row = std::max<int64_t>(-offset, 0);
  const Size first_column = std::max<int64_t>(offset, 0);
  const Size length = max(min(base.size(rows) - first_row, base.size(columns) - first_column), 0);
  Places places{.unique = true};
  for (int d = 0; d < base.rank(); ++d) {
    if (d == rows || d == columns) {
      places.follows.push_back(-1);
      places.indices.push_back(iota(length) + size_value(d == rows ? first_row : first_column));
    } else {
      places.follows.push_back(count_of(places.shape));
      places.shape.push_back(base.size(d));
    }
  }
  places.shape.push_back(length);
  require_equal(source.shape(), places.shape);
  return places.write(base, source.as(base.dtype()));
}

Value diagonal_backward(const Operand& gradient, const Shape& sizes, int64_t offset, int64_t dim1,
                        int64_t dim2) {
  return with_diagonal(zeros(sizes, gradient.dtype()), gradient, offset, dim1, dim2);
}
LOWER(diagonal_backward, "diagonal_backward");

Result diagonal_scatter(const Operand& self, const Operand& source, int64_t offset, int64_t dim1,
                        int64_t dim2) {
  return {with_diagonal(self.value(), source, offset, dim1, dim2), exact_layout(self)};
}
LOWER(diagonal_scatter, "diagonal_scatter");

Value diag_embed(const Operand& self, int64_t offset, int64_t dim1, int64_t dim2) {
  require(self.rank() > 0);
  const int rows = wrap_dim(dim1, self.rank() + 1);
  const int columns = wrap_dim(dim2, self.rank() + 1);
  require(rows != columns);
  Shape shape = self.shape();
  const Size side = shape.pop_back_val() + std::abs(offset);
  shape.insert(shape.begin() + std::min(rows, columns), side);
  shape.insert(shape.begin() + std::max(rows, columns), side);
  return with_diagonal(zeros(shape, self.dtype()), self, offset, rows, columns);
}
LOWER(diag_embed, "diag_embed");

Value unfold_backward(const Operand& gradient, const Shape& sizes, int64_t dim, int64_t size,
                      int64_t step) {
  require(gradient.rank() == count_of(sizes) + 1 && step > 0 && size >= 0);
  const int axis = wrap_dim(dim, count_of(sizes));
  if (sizes.empty()) {
    require(gradient.size(0) == 1);
    return reshape(gradient.value(), {});
  }
  const Size count = max(floor_div(sizes[axis] - size, step) + 1, 0);
  const Places places =
      slices_at(sizes, axis, aligned_at(iota(count) * size_value(step), 0, 2) + iota(size));
  const Value windows = move_dim(gradient.value(), gradient.rank() - 1, axis + 1);
  require_equal(windows.shape(), places.shape);
  return places.write(zeros(sizes, gradient.dtype()), windows, Combiner::Sum);
}
LOWER(unfold_backward, "unfold_backward");

}  // namespace
}  // namespace bellows
