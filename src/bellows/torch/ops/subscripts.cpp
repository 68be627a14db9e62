// Advanced indexing: x[i, :, mask], read and written.

#include <algorithm>

#include "bellows/runtime/recording/selections.h"
#include "bellows/torch/ops/places.h"

namespace bellows {
namespace {

using Subscripts = std::vector<std::optional<Operand>>;

/// An integer index, or one row of a mask's coordinates.
struct Index {
  int dim;
  Value positions;
  /// Null for a mask's, which are in range.
  const Operand* operand;
};

struct Selection {
  SmallVector<Index, 2> indices;
  /// What the indices broadcast to, and where that begins in the result.
  Shape index_shape;
  int first = 0;
  Places places;
};

void require_mask_fits(const Operand& mask, const Operand& self, int dim) {
  require(mask.rank() > 0 && dim + mask.rank() <= self.rank());
  for (int d = 0; d < mask.rank(); ++d) {
    require_size(is_equal(mask.size(d), self.size(dim + d)), ErrorKind::Index,
                 "The shape of the mask ({} at index {}) does not match the shape of the indexed "
                 "tensor ({} at index {})",
                 {mask.size(d), d, self.size(dim + d), dim + d});
  }
}

SmallVector<Index, 2> indices_of(const Operand& self, const Subscripts& subscripts) {
  SmallVector<Index, 2> indices;
  int dim = 0;
  for (const std::optional<Operand>& subscript : subscripts) {
    if (!subscript) {
      ++dim;
    } else if (subscript->dtype() == DType::Bool) {
      require_mask_fits(*subscript, self, dim);
      const Value coordinates = true_coordinates(subscript->value());
      for (int d = 0; d < subscript->rank(); ++d) {
        indices.push_back({dim++, take_at(coordinates, 0, d), nullptr});
      }
    } else {
      require(is_index_type(subscript->dtype()), "an index is not of bool, int32 or int64");
      indices.push_back({dim++, subscript->value(), &*subscript});
    }
  }
  require(!indices.empty() && dim <= self.rank());
  return indices;
}

// Adjacent indices stay where they are, and separated ones go to the front.
void arrange_dimensions(const Operand& self, Selection& selection) {
  const auto& indices = selection.indices;
  const bool adjacent = indices.back().dim - indices.front().dim + 1 == count_of(indices);
  selection.first = adjacent ? indices.front().dim : 0;
  Places& places = selection.places;
  places.follows.assign(self.rank(), 0);
  for (const Index& index : indices) {
    places.follows[index.dim] = -1;
  }
  for (int d = 0; d < self.rank(); ++d) {
    if (d == selection.first) {
      places.shape.append(selection.index_shape);
    }
    if (places.follows[d] != -1) {
      places.follows[d] = count_of(places.shape);
      places.shape.push_back(self.size(d));
    }
  }
}

Selection selection_of(const Operand& self, const Subscripts& subscripts) {
  Selection selection{.indices = indices_of(self, subscripts)};
  Shape& index_shape = selection.index_shape;
  index_shape = selection.indices[0].positions.shape();
  for (const Index& index : ArrayRef<Index>(selection.indices).drop_front()) {
    index_shape = broadcast_shapes(index_shape, index.positions.shape());
  }
  arrange_dimensions(self, selection);

  Places& places = selection.places;
  const bool is_empty = product(places.shape) == 0;
  for (const Index& index : selection.indices) {
    Value positions = index.positions;
    if (index.operand != nullptr) {
      // Whether eager looks at indices that select nothing depends on the case.
      require(!is_empty || positions.numel() == 0);
      require_room_for(positions, self.size(index.dim));
      positions = checked_index(positions, self.size(index.dim), Negatives::Wrap, ErrorKind::Index,
                                "index {} is out of bounds for dimension " +
                                    std::to_string(places.indices.size()) + " with size {}");
    }
    places.indices.push_back(expand_to(positions, index_shape));
  }
  places.unique = are_unique(places.indices);
  const Dims dims = dims_between(selection.first, selection.first + count_of(index_shape));
  for (Value& positions : places.indices) {
    positions = broadcast_in_dims(positions, places.shape, dims);
  }
  return selection;
}

// The order of an operand's strides, over the result's dimensions; 0 where it does not move.
Dims stride_order(const Operand& operand, ArrayRef<int> result_dims, ArrayRef<Size> shape) {
  Layout layout = layout_like(operand);
  if (layout.empty()) {
    layout = dims_between(0, operand.rank());
  }
  Dims order(shape.size(), 0);
  for (int i = 0; i < operand.rank(); ++i) {
    const int dim = result_dims[layout[i]];
    if (dim >= 0 && (operand.size(layout[i]) != 1 || shape[dim] == 1)) {
      order[dim] = operand.rank() - i;
    }
  }
  return order;
}

// TensorIterator's rule: an insertion sort in which the first operand with an opinion decides.
Layout layout_of_selection(const Operand& self, const Selection& selection) {
  const Shape& shape = selection.places.shape;
  const int rank = count_of(shape);
  SmallVector<Dims, 3> orders = {stride_order(self, selection.places.follows, shape)};
  const int last = selection.first + count_of(selection.index_shape);
  for (const Index& index : selection.indices) {
    if (index.operand != nullptr && index.operand->rank() > 1) {
      orders.push_back(
          stride_order(*index.operand, dims_between(last - index.operand->rank(), last), shape));
    }
  }
  const auto compare = [&](int outer, int inner) {
    for (const Dims& order : orders) {
      if (order[outer] != 0 && order[inner] != 0) {
        return order[outer] - order[inner];
      }
    }
    return 0;
  };
  Layout layout = dims_between(0, rank);
  for (int i = rank - 2; i >= 0; --i) {
    for (int moving = i, other = i + 1; other < rank; ++other) {
      const int comparison = compare(layout[moving], layout[other]);
      if (comparison > 0) {
        break;
      }
      if (comparison < 0) {
        std::swap(layout[moving], layout[other]);
        moving = other;
      }
    }
  }
  return layout;
}

Result index(const Operand& self, const Subscripts& subscripts) {
  const Selection selection = selection_of(self, subscripts);
  return {selection.places.read(self.value()), layout_of_selection(self, selection)};
}
LOWER(index, "index.Tensor", "_unsafe_index.Tensor");

// A write through one mask, of values that are the same for each true element, needs no count.
Value put_by_selecting(const Operand& self, const Subscripts& subscripts, const Operand& values,
                       bool accumulate) {
  const auto is_given = [](const auto& subscript) { return subscript.has_value(); };
  const auto given = std::find_if(subscripts.begin(), subscripts.end(), is_given);
  if (std::count_if(subscripts.begin(), subscripts.end(), is_given) != 1 ||
      (*given)->dtype() != DType::Bool) {
    return {};
  }
  const Operand& mask = **given;
  const int dim = static_cast<int>(given - subscripts.begin());
  require(count_of(subscripts) + mask.rank() - 1 <= self.rank());
  require_mask_fits(mask, self, dim);
  const int count_dim = values.rank() - 1 - (self.rank() - dim - mask.rank());
  if (count_dim >= 0 && values.size(count_dim) != 1) {
    return {};
  }
  require(count_dim <= dim);

  Value update = values.value();
  if (count_dim >= 0) {
    Shape shape = values.shape();
    shape.insert(shape.begin() + count_dim, mask.rank() - 1, 1);
    update = reshape(update, shape);
  }
  update = expand_to(update, self.shape());
  const Value base = self.value();
  if (accumulate) {
    update = self.dtype() == DType::Bool ? base | update
                                         : cast(widened(base) + widened(update), self.dtype());
  }
  const Dims dims = dims_between(dim, dim + mask.rank());
  return select(broadcast_in_dims(mask.value(), self.shape(), dims), update, base);
}

// `expand_to` would check the same, but its message would not say that an assignment is at fault.
void require_values_fit(const Operand& values, ArrayRef<Size> shape) {
  const int skipped = count_of(shape) - values.rank();
  require(skipped >= 0);
  for (int dim = 0; dim < values.rank(); ++dim) {
    const Size& size = values.size(dim);
    const Size& wanted = shape[skipped + dim];
    if (size == wanted || surely_equal(size, wanted) || force_condition(is_equal(size, 1)))
      continue;
    require_size(is_equal(size, wanted), ErrorKind::Runtime,
                 "shape mismatch: value tensor of size {} cannot be broadcast to indexing result "
                 "of size {}",
                 {size, wanted});
  }
}

Result index_put(const Operand& self, const Subscripts& subscripts, const Operand& values,
                 bool accumulate) {
  require(values.dtype() == self.dtype());
  Value result = put_by_selecting(self, subscripts, values, accumulate);
  if (!result) {
    const Places places = selection_of(self, subscripts).places;
    require_values_fit(values, places.shape);
    result = places.write(self.value(), expand_to(values.value(), places.shape),
                          accumulate ? Combiner::Sum : Combiner::Replace);
  }
  return {result, layout_like(self)};
}
LOWER(index_put, "index_put", "_unsafe_index_put", "_index_put_impl_");

}  // namespace
}  // namespace bellows
