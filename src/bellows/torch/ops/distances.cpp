// Distances between all pairs of points.

#include <cmath>

#include "bellows/runtime/recording/selections.h"
#include "bellows/torch/ops/places.h"

namespace bellows {
namespace {

/// Two sets of points, [batch..., count, width], with their batches broadcast.
struct PointSets {
  Value left;
  Value right;
};

PointSets point_sets(const Operand& a, const Operand& b) {
  require(a.dtype() == b.dtype() && is_float(a.dtype()) && !is_narrow_float(a.dtype()));
  require(a.rank() >= 2 && b.rank() >= 2 && a.shape().back() != 0);
  require_equal(a.shape().back(), b.shape().back());
  const Shape batch = broadcast_shapes(ArrayRef<Size>(a.shape()).drop_back(2),
                                       ArrayRef<Size>(b.shape()).drop_back(2));
  const auto expanded = [&](const Operand& points) {
    Shape shape = batch;
    shape.append(points.shape().end() - 2, points.shape().end());
    return expand_to(points.value(), shape);
  };
  return {expanded(a), expanded(b)};
}

// The squared norms ride in the product, as in eager: near 0, the order of rounding shows.
Value euclidean_dist(const Operand& a, const Operand& b) {
  const auto [left, right] = point_sets(a, b);
  const int last = left.rank() - 1;
  const ArrayRef<Size> batch = ArrayRef<Size>(left.shape()).drop_back(2);
  const auto extended = [&](const Value& points, const Value& head, bool norm_first) {
    const Value norm = unsqueeze(reduce(points * points, Combiner::Sum, {last}), last);
    const Value one = full(norm.shape(), 1, norm.dtype());
    const Value joined = concat({head, norm_first ? norm : one, norm_first ? one : norm}, last);
    return last == 1 ? joined
                     : reshape(joined, {product(batch), joined.size(last - 1), joined.size(last)});
  };
  const Value rows = extended(left, left * -2, true);
  const Value columns = extended(right, right, false);
  const Value squares = matmul(rows, transpose(columns, columns.rank() - 2, columns.rank() - 1));
  return reshape(sqrt(maximum(squares, 0)), with_size(left.shape(), last, right.size(last - 1)));
}
LOWER(euclidean_dist, "_euclidean_dist");

// [batch..., left, right, width]
Value differences(const Operand& a, const Operand& b) {
  const auto [left, right] = point_sets(a, b);
  return unsqueeze(left, left.rank() - 1) - unsqueeze(right, right.rank() - 2);
}

Value cdist(const Operand& a, const Operand& b, double p, std::optional<int64_t> compute_mode) {
  constexpr int64_t kMostPointsWithoutProduct = 25;
  const int64_t mode = compute_mode.value_or(0);
  require(p >= 0 && mode >= 0 && mode <= 2 && a.rank() >= 2 && b.rank() >= 2);
  // For counts of unknown size the direct form serves: it is the more exact one.
  const Size most = max(a.size(a.rank() - 2), b.size(b.rank() - 2));
  if (p == 2 && (mode == 1 || (mode == 0 && surely(is_less(kMostPointsWithoutProduct, most))))) {
    return euclidean_dist(a, b);
  }
  const Value gaps = abs(differences(a, b));
  const auto total = [](const Value& x) { return reduce(x, Combiner::Sum, {x.rank() - 1}); };
  if (p == 0) {
    return total(minimum(ceil(gaps), 1));
  }
  if (p == 1) {
    return total(gaps);
  }
  if (p == 2) {
    return sqrt(total(gaps * gaps));
  }
  if (std::isinf(p)) {
    return reduce(select(is_nan(gaps), 0, gaps), Combiner::Max, {gaps.rank() - 1});
  }
  return pow(total(pow(gaps, float_parameter(p, a.dtype()))), float_parameter(1 / p, a.dtype()));
}
LOWER(cdist, "_cdist_forward");

Value cdist_backward(const Operand& gradient, const Operand& a, const Operand& b, double p,
                     const Operand& distances) {
  const Value gaps = differences(a, b);
  const int last = gaps.rank() - 1;
  require(gradient.dtype() == a.dtype() && distances.dtype() == a.dtype());
  require_equal(gradient.shape(), without_dim(gaps.shape(), last));
  require_equal(distances.shape(), gradient.shape());
  const Value distance = unsqueeze(distances.value(), last);
  const Value sign = cast(gaps > 0, a.dtype()) - cast(gaps < 0, a.dtype());
  Value slope = sign;
  if (p == 0) {
    slope = zeros(gaps.shape(), a.dtype());
  } else if (p == 2) {
    slope = select(eq(distance, 0), 0, gaps / distance);
  } else if (std::isinf(p)) {
    slope = select(eq(abs(gaps), distance), sign, 0);
  } else if (p != 1) {
    const Value power = float_parameter(p - 1, a.dtype());
    slope = select(eq(distance, 0) | eq(gaps, 0), 0,
                   sign * pow(abs(gaps), power) / pow(distance, power));
  }
  return reduce(slope * unsqueeze(gradient.value(), last), Combiner::Sum, {last - 1});
}
LOWER(cdist_backward, "_cdist_backward");

// Each pair of different points once, within the square of all pairs.
Places distinct_pairs(const Operand& points) {
  require(points.rank() == 2);
  const Size& count = points.size(0);
  const Size pairs = floor_div(count * (count - 1), 2);
  const Shape square = {count, count};
  const Value found = known_coordinates(coordinate(square, 0) < coordinate(square, 1), pairs);
  return {{pairs}, {-1, -1}, {take_at(found, 0, 0), take_at(found, 0, 1)}, true};
}

Value pdist(const Operand& self, double p) {
  constexpr int64_t kWithoutProduct = 2;
  return distinct_pairs(self).read(cdist(self, self, p, kWithoutProduct));
}
LOWER(pdist, "_pdist_forward");

Value pdist_backward(const Operand& gradient, const Operand& self, double p,
                     const Operand& distances) {
  const Places pairs = distinct_pairs(self);
  const auto symmetric = [&](const Operand& x) {
    require_equal(x.shape(), pairs.shape);
    const Value upper = pairs.write(zeros({self.size(0), self.size(0)}, x.dtype()), x.value());
    return upper + transpose(upper, 0, 1);
  };
  return cdist_backward(symmetric(gradient), self, self, p, symmetric(distances));
}
LOWER(pdist_backward, "_pdist_backward");

}  // namespace
}  // namespace bellows
