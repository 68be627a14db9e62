// Reads and writes at the positions that one index tensor holds.

#include "bellows/runtime/recording/selections.h"
#include "bellows/torch/ops/places.h"
#include "bellows/torch/tensor/eager_habits.h"

namespace bellows {
namespace {

constexpr const char* kOutOfRange = "index out of range in self";

std::string out_of_bounds(int dim) {
  return "index {} is out of bounds for dimension " + std::to_string(dim) + " with size {}";
}

Places checked_slices(const Value& x, int dim, const Operand& index, Negatives negatives,
                      ErrorKind kind, std::string message) {
  require(index.rank() <= 1 && is_index_type(index.dtype()));
  require_room_for(index.value(), x.size(dim));
  const Value positions =
      checked_index(at_least_1d(index.value()), x.size(dim), negatives, kind, std::move(message));
  Places places = slices_at(x.shape(), dim, positions);
  // Whether eager looks at indices that select nothing depends on the case.
  require(product(places.shape) != 0 || index.numel() == 0);
  places.unique = are_unique({positions});
  return places;
}

void require_one_slice_each(const Size& indices, const Size& slices) {
  require_size(is_equal(indices, slices), ErrorKind::Index,
               "Number of indices ({}) should be equal to source.size(dim) ({})",
               {indices, slices});
}

// The slices that index_add and its like write.
Value slices_from(const Operand& source, const Operand& self, const Places& places) {
  require(source.dtype() == self.dtype() && source.rank() == self.rank());
  const Value update = at_least_1d(source.value());
  if (source.rank() == 0) {
    require_one_slice_each(places.shape[0], 1);
  }
  require_equal(update.shape(), places.shape);
  return update;
}

Value index_select(const Operand& self, int64_t dim, const Operand& index) {
  const Value source = at_least_1d(self.value());
  const int axis = wrap_dim(dim, self.rank());
  require(source.size(axis) != 0 || index.numel() == 0);
  // Eager has a kernel of its own for the second dimension, with another exception.
  const Places places =
      axis == 1
          ? checked_slices(source, axis, index, Negatives::Refuse, ErrorKind::Runtime,
                           "INDICES element is out of DATA bounds, id={} axis_dim={}")
          : checked_slices(source, axis, index, Negatives::Refuse, ErrorKind::Index, kOutOfRange);
  if (self.rank() == 0) {
    require_equal(index.numel(), 1);
    return reshape(places.read(source), {});
  }
  return places.read(source);
}
LOWER(index_select, "index_select");

Value index_add(const Operand& self, int64_t dim, const Operand& index, const Operand& source,
                const Operand& alpha) {
  const Value base = at_least_1d(self.value());
  const int axis = wrap_dim(dim, self.rank());
  const bool is_scaled = alpha.host_value() != 1.0;
  // Here eager calls scatter_add, and raises its error.
  const bool as_scatter = self.rank() > 1 && (axis == 0 || axis == self.rank() - 1) &&
                          index.dtype() == DType::I64 && !is_scaled;
  const Places places = checked_slices(base, axis, index, Negatives::Refuse,
                                       as_scatter ? ErrorKind::Runtime : ErrorKind::Index,
                                       as_scatter ? out_of_bounds(axis) : kOutOfRange);
  Value update = slices_from(source, self, places);
  if (is_scaled) {
    require(self.dtype() != DType::Bool && (is_float(self.dtype()) || !is_float(alpha.dtype())));
    update = widened(update) * widened(converted_scalar(alpha, self.dtype()));
  }
  return reshape(places.write(base, update, Combiner::Sum), self.shape());
}
LOWER(index_add, "index_add");

Value index_copy(const Operand& self, int64_t dim, const Operand& index, const Operand& source) {
  require(index.dtype() == DType::I64);
  const Value base = at_least_1d(self.value());
  const int axis = wrap_dim(dim, self.rank());
  if (axis < source.rank()) {
    require_one_slice_each(index.numel(), source.size(axis));
  }
  const Places places = checked_slices(base, axis, index, Negatives::Refuse, ErrorKind::Index,
                                       "index_copy_(): " + out_of_bounds(axis));
  return reshape(places.write(base, slices_from(source, self, places)), self.shape());
}
LOWER(index_copy, "index_copy");

Result index_fill(const Operand& self, int64_t dim, const Operand& index, const Operand& value) {
  require(index.dtype() == DType::I64 && value.rank() == 0);
  const Value base = at_least_1d(self.value());
  const int axis = wrap_dim(dim, self.rank());
  const Places places =
      checked_slices(base, axis, index, Negatives::Wrap, ErrorKind::Index, out_of_bounds(axis));
  return {reshape(places.write(base, converted_scalar(value, self.dtype())), self.shape()),
          layout_like(self)};
}
LOWER(index_fill, "index_fill.int_Scalar", "index_fill.int_Tensor");

Places checked_elements(const Value& x, int dim, const Operand& index) {
  const Value positions = at_least_1d(index.value());
  require(is_index_type(index.dtype()) && positions.rank() == x.rank());
  require_room_for(positions, x.size(dim));
  for (int d = 0; d < x.rank(); ++d) {
    if (d != dim) {
      require_size(is_at_most(positions.size(d), x.size(d)), ErrorKind::Runtime,
                   "Size does not match at dimension {}: expected index ({}) to be no larger than "
                   "self ({})",
                   {d, positions.size(d), x.size(d)});
    }
  }
  return elements_at(dim, checked_index(positions, x.size(dim), Negatives::Refuse,
                                        ErrorKind::Runtime, out_of_bounds(dim)));
}

Value gather_elements(const Operand& self, int64_t dim, const Operand& index) {
  const Value source = at_least_1d(self.value());
  const int axis = wrap_dim(dim, self.rank());
  // Eager looks at neither the dtype nor the rank of an empty index, here or in a scatter.
  if (index.numel() == 0) return zeros(index.shape(), self.dtype());
  return reshape(checked_elements(source, axis, index).read(source), index.shape());
}
LOWER(gather_elements, "gather");

// The part of `source` that a scatter writes.
Value elements_from(const Operand& source, DType dtype, const Places& places) {
  if (source.is_number()) {
    return converted_scalar(source, dtype);
  }
  Value update = at_least_1d(source.value());
  require(source.dtype() == dtype && update.rank() == count_of(places.shape));
  for (int d = 0; d < update.rank(); ++d) {
    require_size(is_at_most(places.shape[d], update.size(d)), ErrorKind::Runtime,
                 "Size does not match at dimension {}: expected index ({}) to be no larger than "
                 "src ({})",
                 {d, places.shape[d], update.size(d)});
    update = slice(update, d, 0, places.shape[d]);
  }
  return update;
}

Value scatter_with(const Operand& self, int64_t dim, const Operand& index, const Operand& source,
                   Combiner combiner) {
  const Value base = at_least_1d(self.value());
  const int axis = wrap_dim(dim, self.rank());
  if (index.numel() == 0) {
    require(source.is_number() || source.dtype() == self.dtype());
    return self.value();
  }
  const Places places = checked_elements(base, axis, index);
  const Value update = elements_from(source, self.dtype(), places);

  // One element in each row of a constant, as in the gradient of max, fuses as a select.
  if (base->prim == Prim::Broadcast && combiner != Combiner::Product &&
      self.dtype() != DType::Bool && surely_equal(places.shape, with_size(base.shape(), axis, 1))) {
    const Value is_hit =
        eq(aligned_at(iota(base.size(axis)), axis, base.rank()), places.indices[0]);
    const Value written =
        combiner == Combiner::Sum ? cast(widened(base) + widened(update), base.dtype()) : update;
    return reshape(select(is_hit, written, base), self.shape());
  }
  return reshape(places.write(base, update, combiner), self.shape());
}

Value scatter_elements(const Operand& self, int64_t dim, const Operand& index,
                       const Operand& source, std::optional<std::string_view> reduction) {
  require(!reduction || reduction == "add" || reduction == "multiply");
  const Combiner combiner = reduction == "add" ? Combiner::Sum : Combiner::Product;
  Value result = scatter_with(self, dim, index, source, reduction ? combiner : Combiner::Replace);
  if (reduction && !source.is_number()) {
    warn_once(
        "The reduce argument of torch.scatter with Tensor src is deprecated and will be removed in "
        "a future PyTorch release. Use torch.scatter_reduce instead for more reduction options.");
  }
  return result;
}
LOWER(scatter_elements, "scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce");

Value scatter_add(const Operand& self, int64_t dim, const Operand& index, const Operand& source) {
  return scatter_with(self, dim, index, source, Combiner::Sum);
}
LOWER(scatter_add, "scatter_add");

struct Reduction {
  Combiner combiner;
  Bits identity;
};

Reduction reduction_named(std::string_view name, DType dtype) {
  if (name == "sum" || name == "mean") {
    return {Combiner::Sum, 0};
  }
  if (name == "prod") {
    return {Combiner::Product, to_bits(1.0, dtype)};
  }
  require(name == "amax" || name == "amin");
  return name == "amax" ? Reduction{Combiner::Max, lowest_bits(dtype)}
                        : Reduction{Combiner::Min, highest_bits(dtype)};
}

Value reduce_into(Value base, const Places& places, const Value& update, std::string_view name,
                  bool include_self) {
  const DType dtype = base.dtype();
  const Reduction reduction = reduction_named(name, dtype);
  if (!include_self) {
    base = places.write(base, constant_bits(reduction.identity, dtype));
  }
  const Value total = places.write(widened(base), update, reduction.combiner);
  if (name != "mean") {
    return cast(total, dtype);
  }
  require(dtype != DType::Bool);
  const Value own = full(base.shape(), include_self ? 1 : 0, total.dtype());
  const Value count = maximum(places.write(own, like(1, total), Combiner::Sum), 1);
  const Value mean = total / count;
  return is_float(dtype) ? cast(mean, dtype) : mean - cast(total % count < 0, dtype);
}

Value scatter_reduce(const Operand& self, int64_t dim, const Operand& index, const Operand& source,
                     std::string_view name, bool include_self) {
  const Value base = at_least_1d(self.value());
  const Places places = checked_elements(base, wrap_dim(dim, self.rank()), index);
  const Value update = elements_from(source, self.dtype(), places);
  return reshape(reduce_into(base, places, update, name, include_self), self.shape());
}
LOWER(scatter_reduce, "scatter_reduce.two");

Value index_reduce(const Operand& self, int64_t dim, const Operand& index, const Operand& source,
                   std::string_view name, bool include_self) {
  require(name != "sum" && self.dtype() != DType::Bool);
  const Value base = at_least_1d(self.value());
  const Places places = checked_slices(base, wrap_dim(dim, self.rank()), index, Negatives::Refuse,
                                       ErrorKind::Index, kOutOfRange);
  const Value update = slices_from(source, self, places);
  const Value result = reduce_into(base, places, update, name, include_self);
  warn_once("index_reduce() is in beta and the API may change at any time.");
  return reshape(result, self.shape());
}
LOWER(index_reduce, "index_reduce");

Places flat_places(const Operand& self, const Operand& index) {
  require(index.dtype() == DType::I64);
  require_room_for(index.value(), self.numel());
  return slices_at({self.numel()}, 0,
                   checked_index(index.value(), self.numel(), Negatives::Wrap, ErrorKind::Index,
                                 "out of range: tried to access index {} on a tensor of {} "
                                 "elements."));
}

Value take(const Operand& self, const Operand& index) {
  return flat_places(self, index).read(flatten(self.value()));
}
LOWER(take, "take");

Result put(const Operand& self, const Operand& index, const Operand& source, bool accumulate) {
  require(source.dtype() == self.dtype() && (accumulate || !wants_determinism()));
  require_size(is_equal(source.numel(), index.numel()), ErrorKind::Index,
               "put_(): Expected source and index to have the same number of elements, but got "
               "source.numel() = {}, index.numel() = {}",
               {source.numel(), index.numel()});
  const Value result = flat_places(self, index)
                           .write(flatten(self.value()), reshape(source.value(), index.shape()),
                                  accumulate ? Combiner::Sum : Combiner::Replace);
  return {reshape(result, self.shape()), layout_like(self)};
}
LOWER(put, "put");

}  // namespace
}  // namespace bellows
