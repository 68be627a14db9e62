// Resizing with a filter that widens as the image shrinks. The number of taps is a size, so one
// graph serves every ratio.

#include <cmath>

#include "bellows/torch/ops/resampling.h"
#include "bellows/torch/ops/windows.h"

namespace bellows {
namespace {

using Factor = std::optional<double>;

struct Filter {
  /// Where the weight has fallen to 0.
  int reach;
  Value (*weight_at)(const Value& distance);
};

Value triangle(const Value& x) { return maximum(1 - x, 0); }

// Keys' cubic with a = -1/2. Without antialiasing, PyTorch takes -3/4.
Value cubic(const Value& x) {
  const Value near = (1.5 * x - 2.5) * x * x + 1;
  const Value far = ((-0.5 * x + 2.5) * x - 4) * x + 2;
  return select(x < 1, near, select(x < 2, far, 0));
}

constexpr Filter kLinear{1, triangle};
constexpr Filter kCubic{2, cubic};

/// All are [outputs, taps]. A window that is short of taps repeats its first, with a weight of 0.
struct Footprints {
  Value positions;
  Value is_used;
  Value weights;

  /// Takes a value with the dimensions of `positions` at `dim`. No NaN gets through a spare tap.
  Value weighted(const Value& x, int dim) const {
    return select(aligned_at(is_used, dim, x.rank()), x * aligned_at(weights, dim, x.rank()), 0);
  }
};

Size most_taps(const Stretch& stretch, const Filter& filter) {
  const int width = 2 * filter.reach;
  Size widened_width;
  if (!stretch.align_corners && stretch.factor > 0) {
    constexpr double kWiderThanAnyImage = 0x1p40;
    widened_width =
        static_cast<int64_t>(std::min(std::ceil(width / *stretch.factor), kWiderThanAnyImage));
  } else {
    const int64_t corner = stretch.align_corners ? 1 : 0;
    const Size steps = max(stretch.count - corner, 1);
    widened_width = floor_div((stretch.length - corner) * width + steps - 1, steps);
  }
  // Rounding may let one more in.
  return min(max(widened_width, width) + 1, stretch.length);
}

Footprints footprints_of(const Stretch& stretch, const Filter& filter, DType dtype) {
  const Value step = stretch.step(dtype);
  const Value widening = maximum(step, 1);
  const Value reach = filter.reach * widening;
  const Value centres = aligned_at(step * (cast(iota(stretch.count), dtype) + 0.5), 0, 2);
  const auto nearest_edge = [&](const Value& x) {
    return minimum(maximum(cast(cast(x, DType::F64) + 0.5, DType::I64), 0),
                   size_value(stretch.length));
  };
  const Value first = nearest_edge(centres - reach);
  const Value positions = first + iota(most_taps(stretch, filter));
  const Value is_used = positions < nearest_edge(centres + reach);
  const Value distances = abs((cast(positions, dtype) - centres + 0.5) * (1 / widening));
  const Value weights = select(is_used, filter.weight_at(distances), 0);
  const Value totals = aligned_at(reduce(weights, Combiner::Sum, {1}), 0, 2);
  return {minimum(select(is_used, positions, first), size_value(stretch.length - 1)), is_used,
          weights / select(eq(totals, 0), 1, totals)};
}

Value filtered(const Value& x, int dim, const Footprints& footprints) {
  const Value taps = take_slices(x, dim, footprints.positions);
  return reduce(footprints.weighted(cast(taps, footprints.weights.dtype()), dim), Combiner::Sum,
                {dim + 1});
}

// Eager filters bytes in fixed point, with the most binary places that leave each weight 15 bits.
Value filtered_bytes(const Value& x, int dim, Footprints footprints) {
  constexpr int kMostPlaces = 22;
  const Value units = cast(shift_left(2, iota(kMostPlaces)), DType::F64);
  const Value fits = reduce_all(footprints.weights, Combiner::Max) * units + 0.5 < (1 << 15);
  const Value places = reduce_all(cast(fits, DType::I32), Combiner::Sum);
  const Value unit = shift_left(1, places);
  const Value scaled = footprints.weights * cast(unit, DType::F64);
  footprints.weights = cast(select(scaled < 0, scaled - 0.5, scaled + 0.5), DType::I32);
  const Value rounded = shift_right(filtered(x, dim, footprints) + shift_right(unit, 1), places);
  return cast(minimum(maximum(rounded, 0), UINT8_MAX), DType::U8);
}

template <const Filter& Kind>
Result resize(const Operand& image, const Shape& counts, bool align_corners, Factor down,
              Factor across) {
  const DType dtype = image.dtype();
  require(is_wide_float(dtype) || dtype == DType::U8);
  const auto stretches = stretches_of(image.shape(), counts, 2, align_corners, {down, across});
  Value x = image.value();
  for (const int dim : {3, 2}) {
    const Stretch& stretch = stretches[dim - 2];
    // Eager leaves such a dimension alone, whatever its factor.
    if (force_condition(is_equal(stretch.length, stretch.count))) continue;
    x = dtype == DType::U8 ? filtered_bytes(x, dim, footprints_of(stretch, Kind, DType::F64))
                           : filtered(x, dim, footprints_of(stretch, Kind, dtype));
  }
  return {x, image_layout(image, 2)};
}
LOWER(resize<kLinear>, "_upsample_bilinear2d_aa");
LOWER(resize<kCubic>, "_upsample_bicubic2d_aa");

template <const Filter& Kind>
Result resize_backward(const Operand& gradient, const Shape& counts, const Shape& input_shape,
                       bool align_corners, Factor down, Factor across) {
  const DType dtype = gradient.dtype();
  require(is_wide_float(dtype));
  const auto stretches = stretches_of(input_shape, counts, 2, align_corners, {down, across});
  require_equal(gradient.shape(), {input_shape[0], input_shape[1], counts[0], counts[1]});
  Value x = gradient.value();
  // The columns go first, while there are few rows: whole rows are the cheaper to add.
  for (const int dim : {3, 2}) {
    const Footprints footprints = footprints_of(stretches[dim - 2], Kind, dtype);
    const Value base = zeros(with_size(x.shape(), dim, input_shape[dim]), dtype);
    x = slices_at(base.shape(), dim, footprints.positions)
            .write(base, footprints.weighted(unsqueeze(x, dim + 1), dim), Combiner::Sum);
  }
  return {x, Kind.reach == kLinear.reach ? image_layout(gradient, 2) : Layout()};
}
LOWER(resize_backward<kLinear>, "_upsample_bilinear2d_aa_backward");
LOWER(resize_backward<kCubic>, "_upsample_bicubic2d_aa_backward");

}  // namespace
}  // namespace bellows
