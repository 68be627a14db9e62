// Embedding tables, and bags of their rows.

#include <cmath>

#include "bellows/runtime/recording/selections.h"
#include "bellows/torch/ops/places.h"

namespace bellows {
namespace {

Value checked_rows(const Operand& indices, const Size& count) {
  require(is_index_type(indices.dtype()));
  return checked_index(indices.value(), count, Negatives::Refuse, ErrorKind::Index,
                       "index out of range in self");
}

Value as_column(const Value& x) { return aligned_at(x, 0, x.rank() + 1); }

Value sum_by_position(const Value& update, const Value& positions, ArrayRef<Size> shape) {
  return slices_at(shape, 0, positions).write(zeros(shape, update.dtype()), update, Combiner::Sum);
}

Value embedding(const Operand& weight, const Operand& indices) {
  require(weight.rank() == 2);
  require_size(either(is_less(0, weight.size(0)), is_equal(indices.numel(), 0)), ErrorKind::Runtime,
               "index_select(): self indexing axis dim should be positive");
  return take_slices(weight.value(), 0, checked_rows(indices, weight.size(0)));
}
LOWER(embedding, "embedding");

Value table_gradient(Value update, const Value& rows, const Size& count, const Size& padding_row,
                     bool scale_by_frequency) {
  if (scale_by_frequency) {
    const Value frequencies = sum_by_position(like(1, update), rows, {count});
    update = update * as_column(1 / take_slices(frequencies, 0, rows));
  }
  if (!surely(is_less(padding_row, 0))) {
    update = select(as_column(eq(rows, size_value(padding_row))), 0, update);
  }
  return sum_by_position(update, rows, {count, update.shape().back()});
}

Value embedding_backward(const Operand& gradient, const Operand& indices, const Size& count,
                         const Size& padding_row, bool scale_by_frequency) {
  require(is_float(gradient.dtype()) && gradient.rank() == indices.rank() + 1);
  require_equal(ArrayRef<Size>(gradient.shape()).drop_back(), indices.shape());
  return cast(table_gradient(widened(gradient.value()), checked_rows(indices, count), count,
                             padding_row, scale_by_frequency),
              gradient.dtype());
}
LOWER(embedding_backward, "embedding_dense_backward");

Value embedding_renorm(const Operand& self, const Operand& indices, double max_norm, double p) {
  require(self.rank() == 2 && is_float(self.dtype()) && is_index_type(indices.dtype()));
  require(p > 0 && std::isfinite(p));
  const Places places = slices_at(
      self.shape(), 0,
      checked_index(indices.value(), self.size(0), Negatives::Wrap, ErrorKind::Index,
                    "select(): index {} out of range for tensor of size {} at dimension 0"));
  const Value rows = widened(places.read(self.value()));
  const DType dtype = rows.dtype();
  const Value powers = p == 2 ? rows * rows : pow(abs(rows), float_parameter(p, dtype));
  const Value total = reduce(powers, Combiner::Sum, {indices.rank()});
  const Value root = p == 2 ? sqrt(total) : pow(total, float_parameter(1 / p, dtype));
  const Value norm = cast(cast(root, self.dtype()), DType::F64);
  const Value limit = float_parameter(max_norm, DType::F64);
  const Value scale = cast(select(norm > limit, limit / (norm + 1e-7), 1), dtype);
  return places.write(self.value(), cast(rows * as_column(scale), self.dtype()));
}
LOWER(embedding_renorm, "embedding_renorm_");

enum BagMode : uint8_t { kSum, kMean, kMax };

/// For each index, its row and its bag. One spare bag, the last, takes those that do not count.
struct Bags {
  Value rows;
  Value bag_of_each;
  Size count;

  Value combine(const Value& update, const Value& start, Combiner combiner) const {
    const Shape shape = with_size(update.shape(), 0, count + 1);
    return slices_at(shape, 0, bag_of_each).write(broadcast_to(start, shape), update, combiner);
  }
  Value without_spare(const Value& x) const { return slice(x, 0, 0, count); }
};

// For each bag and column, the table row of the first maximum. As in eager, only a NaN that comes
// first in its bag wins.
Value rows_of_maxima(const Bags& bags, const Value& vectors) {
  const Size length = bags.rows.size(0);
  const Value position = iota(length);
  const Value none = size_value(length);
  const Value first = take_slices(bags.combine(position, none, Combiner::Min), 0, bags.bag_of_each);
  const Value infinity = like(INFINITY, vectors);
  const Value keys =
      select(is_nan(vectors), as_column(select(eq(position, first), infinity, -infinity)), vectors);
  const Value best = take_slices(bags.combine(keys, -infinity, Combiner::Max), 0, bags.bag_of_each);
  const Value winners =
      bags.combine(select(eq(keys, best), as_column(position), none), none, Combiner::Min);
  return take_slices(padded(bags.rows, 0, 0, 1, like(0, position)), 0, bags.without_spare(winners));
}

Results embedding_bag(const Operand& weight, const Operand& indices, const Operand& offsets,
                      Ignored /*scale_grad_by_freq*/, int64_t mode, Ignored /*sparse*/,
                      const std::optional<Operand>& sample_weights, bool include_last_offset,
                      int64_t padding_row) {
  require(weight.rank() == 2 && is_float(weight.dtype()) && surely(is_less(0, weight.size(0))));
  require(indices.rank() == 1 && offsets.rank() == 1 && mode >= kSum && mode <= kMax);
  require(is_index_type(indices.dtype()) && is_index_type(offsets.dtype()) && offsets.size(0) != 0);
  if (include_last_offset) {
    require_size(is_less(0, offsets.size(0)), ErrorKind::Runtime,
                 "include_last_offset: number of offset should be at least 1");
  }
  const Size& length = indices.size(0);
  Value starts = offsets.as(DType::I64);
  const Value covers_all = eq(reduce_all(starts, Combiner::Min), 0) | eq(size_value(length), 0);
  starts = checked(starts, offsets_are_ordered(starts, length) & covers_all, ErrorKind::Runtime,
                   "embedding_bag: offsets must start at 0, must not decrease, and can not be "
                   "greater than input's length {}",
                   {size_value(length)});
  const Value segments = segment_of_each(starts, length) - 1;
  Bags bags{checked_index(indices.value(), weight.size(0), Negatives::Refuse, ErrorKind::Runtime,
                          "embedding_bag: Expected idx >= 0 && idx < num_embeddings but found idx "
                          "to be {}"),
            segments, offsets.size(0) - (include_last_offset ? 1 : 0)};
  if (padding_row >= 0) {
    bags.bag_of_each =
        select(eq(bags.rows, size_value(padding_row)), size_value(bags.count), segments);
  }
  const Value sizes = bags.without_spare(
      bags.combine(full({length}, 1, DType::I64), constant(0, DType::I64), Combiner::Sum));

  Value vectors = widened(take_slices(weight.value(), 0, bags.rows));
  if (sample_weights) {
    require(mode == kSum && sample_weights->dtype() == weight.dtype());
    require_equal(sample_weights->shape(), indices.shape());
    vectors = vectors * as_column(widened(sample_weights->value()));
  }
  Value result;
  Value maxima = zeros(sizes.shape(), DType::I64);
  if (mode == kMax) {
    maxima = rows_of_maxima(bags, vectors);
    result = select(as_column(sizes > 0), elements_at(0, maxima).read(weight.value()), 0);
  } else {
    result = bags.without_spare(bags.combine(vectors, like(0, vectors), Combiner::Sum));
    if (mode == kMean) {
      result = result / as_column(cast(maximum(sizes, 1), result.dtype()));
    }
  }
  const DType index_type = promote_types(indices.dtype(), offsets.dtype());
  return {cast(result, weight.dtype()), cast(segments, index_type), cast(sizes, index_type),
          cast(maxima, index_type)};
}
LOWER(embedding_bag, "_embedding_bag", "_embedding_bag_forward_only");

// What each index gets of a value for each bag. Indices after the last bag get zeros.
Value from_own_bag(const Value& per_bag, const Operand& indices, const Operand& segments) {
  require(indices.rank() == 1);
  require_equal(segments.shape(), indices.shape());
  const Value spare = padded(per_bag, 0, 0, 1, like(0, per_bag));
  return take_slices(spare, 0, checked_rows(segments, spare.size(0)));
}

Value embedding_bag_backward(const Operand& gradient, const Operand& indices, Ignored /*offsets*/,
                             const Operand& segments, const Operand& sizes, const Operand& maxima,
                             const Size& count, bool scale_by_frequency, int64_t mode, bool sparse,
                             const std::optional<Operand>& sample_weights, int64_t padding_row) {
  // Eager's frequencies for bags are not those of `embedding`, so they are left to it.
  require(!sparse && !scale_by_frequency,
          "Bellows does not compile `sparse` or `scale_grad_by_freq`");
  require(gradient.rank() == 2 && is_float(gradient.dtype()));
  Value per_bag = widened(gradient.value());
  if (mode != kSum) {
    require_equal(sizes.shape(), {gradient.size(0)});
  }
  if (mode == kMax) {
    require_equal(maxima.shape(), gradient.shape());
    return elements_at(0, checked_rows(maxima, count))
        .write(zeros({count, gradient.size(1)}, gradient.dtype()),
               select(as_column(sizes.value() > 0), per_bag, 0), Combiner::Sum);
  }
  if (mode == kMean) {
    per_bag = per_bag * as_column(1 / maximum(sizes.as(per_bag.dtype()), 1));
  }
  Value update = from_own_bag(per_bag, indices, segments);
  if (sample_weights) {
    require_equal(sample_weights->shape(), indices.shape());
    update = update * as_column(sample_weights->as(update.dtype()));
  }
  return cast(table_gradient(update, checked_rows(indices, count), count, padding_row, false),
              gradient.dtype());
}
LOWER(embedding_bag_backward, "_embedding_bag_backward");

Value sample_weights_backward(const Operand& gradient, const Operand& weight,
                              const Operand& indices, Ignored /*offsets*/, const Operand& segments,
                              int64_t mode, int64_t padding_row) {
  require(mode == kSum && gradient.rank() == 2 && weight.rank() == 2);
  require(is_float(weight.dtype()) && gradient.dtype() == weight.dtype());
  require_equal(gradient.size(1), weight.size(1));
  const Value rows = checked_rows(indices, weight.size(0));
  const Value products = from_own_bag(widened(gradient.value()), indices, segments) *
                         widened(take_slices(weight.value(), 0, rows));
  return cast(select(eq(rows, size_value(padding_row)), 0, reduce(products, Combiner::Sum, {1})),
              weight.dtype());
}
LOWER(sample_weights_backward, "_embedding_bag_per_sample_weights_backward");

}  // namespace
}  // namespace bellows
