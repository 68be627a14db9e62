// Reductions over runs of consecutive rows, given by their lengths or their offsets. Each position
// in the dimensions before the axis has runs of its own.

#include "bellows/torch/ops/formulas.h"
#include "bellows/torch/ops/places.h"

namespace bellows {
namespace {

using OptionalOperand = std::optional<Operand>;

/// Rows before the first segment and after the last go to a spare one at each end.
class Segments {
 public:
  Segments(const Operand& data, const OptionalOperand& lengths, const OptionalOperand& offsets,
           int64_t axis, bool must_cover)
      : axis_(wrap_dim(axis, data.rank())) {
    const OptionalOperand& given = offsets ? offsets : lengths;
    if (!given) decline();
    // Eager rounds a narrow float after each row.
    require(is_float(data.dtype()) && !is_narrow_float(data.dtype()) && data.rank() > 0);
    require(given->rank() == axis_ + 1 && is_index_type(given->dtype()));
    require_equal(ArrayRef<Size>(given->shape()).drop_back(),
                  ArrayRef<Size>(data.shape()).take_front(axis_));
    require_size(is_less(0, given->size(axis_)), ErrorKind::Runtime,
                 "segment_reduce(): lengths or offsets must not be empty");
    const Size& rows = data.size(axis_);
    Value bounds = given->as(DType::I64);
    if (!offsets) bounds = padded(scan(bounds, Combiner::Sum, axis_), axis_, 1, 0, like(0, bounds));
    const Size count = bounds.size(axis_) - 1;
    lengths_ = slice(bounds, axis_, 1, count) - slice(bounds, axis_, 0, count);
    Value is_valid = holds_everywhere(lengths_ >= 0) &
                     holds_everywhere((bounds >= 0) & (bounds <= size_value(rows)));
    if (must_cover) {
      is_valid = is_valid & holds_everywhere(eq(take_at(bounds, axis_, count), size_value(rows)));
    }
    bounds = checked(bounds, is_valid, ErrorKind::Runtime,
                     "segment_reduce(): lengths must not be negative, and must sum to the {} rows",
                     {size_value(rows)});
    shape_ = with_size(data.shape(), axis_, count);
    rows_ = elements_at(axis_, broadcast_in_dims(segment_of_each(bounds, rows), data.shape(),
                                                 dims_between(0, axis_ + 1)));
  }

  const Shape& shape() const { return shape_; }
  Value lengths(DType dtype) const {
    return aligned_at(cast(lengths_, dtype), 0, count_of(shape_));
  }

  Value combine(const Value& x, const Value& start, Combiner combiner) const {
    const Value base = broadcast_to(start, with_size(shape_, axis_, shape_[axis_] + 2));
    return slice(rows_.write(base, x, combiner), axis_, 1, shape_[axis_]);
  }

  Value count(const Value& condition, DType dtype) const {
    return combine(cast(condition, dtype), constant(0, dtype), Combiner::Sum);
  }

  /// What each row's segment has, or 0 for a row in none.
  Value spread(const Value& x) const { return rows_.read(padded(x, axis_, 1, 1, like(0, x))); }

 private:
  int axis_;
  Shape shape_;
  Value lengths_;
  Places rows_;
};

Combiner combiner_named(std::string_view name) {
  if (name == "sum" || name == "mean") return Combiner::Sum;
  if (name == "prod") return Combiner::Product;
  if (name == "max" || name == "amax") return Combiner::Max;
  require(name == "min" || name == "amin");
  return Combiner::Min;
}

Value start_of(Combiner combiner, const OptionalOperand& initial, DType dtype) {
  if (initial) return converted_scalar(*initial, dtype);
  if (combiner == Combiner::Max) return constant(-kInfinity, dtype);
  if (combiner == Combiner::Min) return constant(kInfinity, dtype);
  return constant(combiner == Combiner::Sum ? 0 : 1, dtype);
}

Value segment_reduce(const Operand& data, std::string_view name, const OptionalOperand& lengths,
                     const OptionalOperand& indices, const OptionalOperand& offsets, int64_t axis,
                     bool unsafe, const OptionalOperand& initial) {
  require(!indices);
  const Combiner combiner = combiner_named(name);
  const Segments segments(data, lengths, offsets, axis, !unsafe && !offsets);
  const DType dtype = data.dtype();
  Value total = segments.combine(data.value(), start_of(combiner, initial, dtype), combiner);
  if (name != "mean") return total;
  return total / (initial ? maximum(segments.lengths(dtype), 1) : segments.lengths(dtype));
}
LOWER(segment_reduce, "segment_reduce");

// A 0 or a NaN cannot be divided out of its segment's product, so its cofactor is made anew.
Value product_gradient(const Segments& segments, const Value& dy, const Value& x,
                       const Value& output, const Value& start) {
  const Value is_zero = eq(x, 0);
  const Value is_special = is_zero | is_nan(x);
  const auto among_others = [&](const Value& condition) {
    return segments.spread(segments.count(condition, x.dtype())) > cast(condition, x.dtype());
  };
  const Value rest = segments.combine(select(is_special, 1, x), start, Combiner::Product);
  const Value others =
      select(among_others(is_nan(x)), kNaN, cast(~among_others(is_zero), x.dtype()));
  return select(is_special, segments.spread(dy * rest) * others, segments.spread(dy * output) / x);
}

Value segment_reduce_backward(const Operand& gradient, const Operand& output, const Operand& data,
                              std::string_view name, const OptionalOperand& lengths,
                              const OptionalOperand& offsets, int64_t axis,
                              const OptionalOperand& initial) {
  const Combiner combiner = combiner_named(name);
  const Segments segments(data, lengths, offsets, axis, false);
  const DType dtype = data.dtype();
  require(gradient.dtype() == dtype && output.dtype() == dtype);
  require_equal(gradient.shape(), segments.shape());
  require_equal(output.shape(), segments.shape());
  const Value dy = gradient.value();
  if (combiner == Combiner::Sum) {
    return segments.spread(name == "mean" ? dy / segments.lengths(dtype) : dy);
  }
  const Value x = data.value();
  if (combiner == Combiner::Product) {
    return product_gradient(segments, dy, x, output.value(), start_of(combiner, initial, dtype));
  }
  const Value wins = is_nan(x) | eq(x, segments.spread(output.value()));
  const Value ties = segments.count(wins, dtype);
  // Eager shares only a positive gradient among ties.
  return select(wins, segments.spread(select(dy > 0, dy / ties, dy)), 0);
}
LOWER(segment_reduce_backward, "_segment_reduce_backward");

}  // namespace
}  // namespace bellows
