#include "bellows/torch/ops/places.h"

namespace bellows {

Value Places::read(const Value& source) const { return gather(source, follows, indices, shape); }

Value Places::write(const Value& base, const Value& update, Combiner combiner) const {
  if (combiner == Combiner::Replace) {
    return scatter(base, broadcast_to(update, shape), follows, indices, combiner, unique);
  }
  if (base.dtype() == DType::Bool) {
    const bool is_or = combiner == Combiner::Sum || combiner == Combiner::Max;
    combiner = is_or ? Combiner::Max : Combiner::Min;
  }
  const Value updates = broadcast_to(widened(update), shape);
  return cast(scatter(widened(base), updates, follows, indices, combiner, unique), base.dtype());
}

Places slices_at(ArrayRef<Size> shape, int dim, const Value& positions) {
  Places places;
  for (int d = 0; d < count_of(shape); ++d) {
    if (d == dim) {
      places.follows.push_back(-1);
      places.shape.append(positions.shape());
    } else {
      places.follows.push_back(count_of(places.shape));
      places.shape.push_back(shape[d]);
    }
  }
  places.indices = {
      broadcast_in_dims(positions, places.shape, dims_between(dim, dim + positions.rank()))};
  return places;
}

Places elements_at(int dim, const Value& positions) {
  Places places{positions.shape(), dims_between(0, positions.rank()), {positions}};
  places.follows[dim] = -1;
  return places;
}

Value aligned_at(const Value& x, int dim, int rank) {
  Shape shape = x.shape();
  shape.resize(rank - dim, 1);
  return broadcast_in_dims(x, shape, dims_between(0, x.rank()));
}

Value move_dim(const Value& x, int from, int to) {
  Dims order = dims_between(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return permute(x, order);
}

Shape with_size(ArrayRef<Size> shape, int dim, const Size& size) {
  Shape result(shape);
  result[dim] = size;
  return result;
}

Shape without_dim(ArrayRef<Size> shape, int dim) {
  Shape result(shape);
  result.erase(result.begin() + dim);
  return result;
}

Value padded(const Value& x, int dim, const Size& before, const Size& after, const Value& fill) {
  SmallVector<Value, 3> parts;
  if (before != 0) {
    parts.push_back(broadcast_to(fill, with_size(x.shape(), dim, before)));
  }
  parts.push_back(x);
  if (after != 0) {
    parts.push_back(broadcast_to(fill, with_size(x.shape(), dim, after)));
  }
  return concat(parts, dim);
}

Value segment_of_each(const Value& ends, const Size& total) {
  const int last = ends.rank() - 1;
  const Value none = zeros(with_size(ends.shape(), last, total + 1), DType::I64);
  const Value marks = elements_at(last, ends).write(none, constant(1, DType::I64), Combiner::Sum);
  return scan(slice(marks, last, 0, total), Combiner::Sum, last);
}

Value offsets_are_ordered(const Value& offsets, const Size& total) {
  const Value previous = take_slices(offsets, 0, maximum(iota(offsets.size(0)) - 1, 0));
  return holds_everywhere((offsets >= maximum(previous, 0)) & (offsets <= size_value(total)));
}

}  // namespace bellows
