// Operators whose result has as many elements as a mask has true ones.

#include "bellows/runtime/recording/selections.h"
#include "bellows/torch/ops/places.h"

namespace bellows {
namespace {

Value coordinates_of_nonzeros(const Operand& self) {
  const Value mask = cast(self.value(), DType::Bool);
  return self.rank() == 0 ? zeros({0, count_true(mask)}, DType::I64) : true_coordinates(mask);
}

// Eager stores each column contiguously.
Result nonzero(const Operand& self) {
  return {transpose(coordinates_of_nonzeros(self), 0, 1), {1, 0}};
}
LOWER(nonzero, "nonzero");

Value nonzero_static(const Operand& self, const Size& size, int64_t fill_value) {
  require_size(is_at_most(0, size), ErrorKind::Runtime,
               "nonzero_static: 'size' must be an non-negative integer");
  const Value found = transpose(coordinates_of_nonzeros(self), 0, 1);
  return slice(padded(found, 0, 0, size, size_value(fill_value)), 0, 0, size);
}
LOWER(nonzero_static, "nonzero_static");

// A mask that is constant along the last dimensions picks whole blocks, with one index for each.
Places places_under(const Value& mask, ArrayRef<Size> shape) {
  const int rank = count_of(shape);
  Shape outer(rank - mask.rank(), 1);
  outer.append(mask.shape());
  while (outer.size() > 1 && outer.back() == 1) {
    outer.pop_back();
  }
  const Value coordinates =
      true_coordinates(expand_to(reshape(mask, outer), shape.take_front(outer.size())));

  Places places{.shape = {coordinates.size(1)}, .unique = true};
  places.shape.append(shape.begin() + outer.size(), shape.end());
  for (int d = 0; d < rank; ++d) {
    if (d < count_of(outer)) {
      places.follows.push_back(-1);
      places.indices.push_back(broadcast_in_dims(take_at(coordinates, 0, d), places.shape, {0}));
    } else {
      places.follows.push_back(d - count_of(outer) + 1);
    }
  }
  return places;
}

Value masked_select(const Operand& self, const Operand& mask) {
  require(mask.dtype() == DType::Bool);
  const Value source = at_least_1d(expand_to(self.value(), broadcast_shapes({&self, &mask})));
  return flatten(places_under(mask.value(), source.shape()).read(source));
}
LOWER(masked_select, "masked_select");

Value scatter_under(const Value& base, const Operand& mask, const Operand& source) {
  require(mask.dtype() == DType::Bool && source.dtype() == base.dtype());
  const Value target = at_least_1d(base);
  const Places places = places_under(mask.value(), target.shape());
  const Size count = product(places.shape);
  require_size(is_at_most(count, source.numel()), ErrorKind::Runtime,
               "Number of elements of source < number of ones in mask");
  const Value update = surely_equal(source.shape(), places.shape)
                           ? source.value()
                           : reshape(slice(flatten(source.value()), 0, 0, count), places.shape);
  return reshape(places.write(target, update), base.shape());
}

Value masked_scatter(const Operand& self, const Operand& mask, const Operand& source) {
  return scatter_under(expand_to(self.value(), broadcast_shapes({&self, &mask})), mask, source);
}
LOWER(masked_scatter, "masked_scatter");

Value masked_scatter_backward(const Operand& gradient, const Operand& mask, const Shape& sizes) {
  const Value used = masked_select(gradient, mask);
  const Size unused = product(sizes) - used.size(0);
  require_size(is_at_most(0, unused), ErrorKind::Runtime,
               "Number of elements of source < number of ones in mask");
  return reshape(padded(used, 0, 0, unused, constant(0, used.dtype())), sizes);
}
LOWER(masked_scatter_backward, "masked_scatter_backward");

}  // namespace
}  // namespace bellows
