// Max pooling, with fixed, adaptive and fractional windows, and unpooling.

#include <algorithm>
#include <cmath>

#include "bellows/runtime/recording/selections.h"
#include "bellows/torch/ops/reduction.h"
#include "bellows/torch/ops/windows.h"
#include "bellows/torch/tensor/eager_habits.h"

namespace bellows {
namespace {

// Positions in the flattened image are I32 until they leave, which doubles the lanes of a vector.
// Each coordinate spans the next of the result's dimensions.
Value flat_positions(ArrayRef<Value> coordinates, ArrayRef<Size> lengths) {
  require_size(is_at_most(product(lengths), std::numeric_limits<int32_t>::max()),
               ErrorKind::Unsupported, "max pooling over 2^31 or more elements of one channel");
  Value position = cast(coordinates[0], DType::I32);
  for (size_t d = 1; d < coordinates.size(); ++d) {
    const Value outer = position * size_as(lengths[d], DType::I32);
    position = aligned_at(outer, 0, outer.rank() + coordinates[d].rank()) +
               cast(coordinates[d], DType::I32);
  }
  return position;
}

Results maxima_and_positions(const Value& maxima, const Value& positions, const Operand& x,
                             int spatial_rank) {
  const Layout layout = image_layout(x, spatial_rank);
  return {{cast(maxima, x.dtype()), layout}, {cast(positions, DType::I64), layout}};
}

// The first maximum wins, or else the last NaN.
Results max_by_taps(const Operand& x, ArrayRef<Sliding> windows) {
  const ArrayRef<Size> lengths = spatial_shape(x, count_of(windows));
  SmallVector<Value, 3> corners;
  SmallVector<Value, 3> firsts;
  bool has_padding = false;
  for (const Sliding& sliding : windows) {
    corners.push_back(iota(sliding.count) * size_value(sliding.stride) -
                      size_value(sliding.padding));
    has_padding = has_padding || sliding.padding > 0;
    firsts.push_back(sliding.padding > 0 ? listed(sliding).first : corners.back());
  }
  const Value corner = flat_positions(corners, lengths);
  const Value image = widened(x.value());
  Value best;
  Value distance = has_padding ? flat_positions(firsts, lengths) - corner : constant(0, DType::I32);
  for_each_tap(image, windows, like(-INFINITY, image), [&](const Value& tap, const Size& offset) {
    if (!best) {
      best = tap;
      distance = broadcast_to(distance, tap.shape());
      return;
    }
    const Value wins = (tap > best) | is_nan(tap);
    best = select(wins, tap, best);
    distance = select(wins, size_as(offset, DType::I32), distance);
  });
  return maxima_and_positions(best, corner + distance, x, count_of(windows));
}

/// The same, with all taps in one value. `position` is broadcast to them.
Results max_over(const Value& taps, const Value& position, const Reduction& window,
                 const Operand& x) {
  const Value best = window.combine(taps, Combiner::Max);
  // Complemented, the position of the last NaN is the least of all.
  const Value is_best = eq(taps, window.spread(best));
  const Value keys = select(is_nan(taps), ~position,
                            select(is_best, position, std::numeric_limits<int32_t>::max()));
  const Value least = window.combine(keys, Combiner::Min);
  return maxima_and_positions(best, select(least < 0, ~least, least), x, count_of(window.dims()));
}

Results max_by_reducing(const Operand& x, const WindowList& windows) {
  const int spatial_rank = count_of(windows);
  const int leading = x.rank() - spatial_rank;
  Value taps = widened(x.value());
  SmallVector<Value, 3> coordinates;
  Dims tap_dims;
  for (int d = 0; d < spatial_rank; ++d) {
    taps = take_slices(taps, leading + 2 * d, windows[d].positions);
    coordinates.push_back(windows[d].positions);
    tap_dims.push_back(leading + 2 * d + 1);
  }
  return max_over(taps, flat_positions(coordinates, spatial_shape(x, spatial_rank)),
                  {taps.shape(), tap_dims}, x);
}

template <int SpatialRank>
Results max_pool(const Operand& x, const Ints& sizes, const Ints& strides, const Ints& paddings,
                 const Ints& dilations, bool ceil_mode) {
  const auto windows =
      sliding_windows(x, SpatialRank, sizes, strides, paddings, dilations, ceil_mode);
  // Eager refuses a volume without a batch that looks like a channels-last image.
  require(SpatialRank == 2 || suggested_format(x) != MemoryFormat::ChannelsLast);
  return has_few_taps(windows) ? max_by_taps(x, windows) : max_by_reducing(x, all_listed(windows));
}
LOWER(max_pool<2>, "max_pool2d_with_indices");
LOWER(max_pool<3>, "max_pool3d_with_indices");

template <int SpatialRank>
Results adaptive_max_pool(const Operand& x, const Ints& counts) {
  Results results =
      max_by_reducing(x, all_adaptive(x, SpatialRank, Shape(counts.begin(), counts.end())));
  results[0].layout = results[1].layout = pooled_layout(x, SpatialRank);
  return results;
}
LOWER(adaptive_max_pool<2>, "adaptive_max_pool2d");
LOWER(adaptive_max_pool<3>, "adaptive_max_pool3d");

/// Zeros of this shape, with each element of `pooled` at its position in its own flattened plane.
Value scatter_to_planes(const Operand& pooled, const Operand& indices, ArrayRef<Size> shape,
                        int spatial_rank, Combiner combiner) {
  require(indices.dtype() == DType::I64);
  require_equal(indices.shape(), pooled.shape());
  Shape planes(shape.drop_back(spatial_rank));
  require_equal(ArrayRef<Size>(pooled.shape()).drop_back(spatial_rank), planes);
  Dims follows = dims_between(0, count_of(planes));
  follows.push_back(-1);
  planes.push_back(product(shape.take_back(spatial_rank)));
  const Places places{
      pooled.shape(),
      follows,
      {checked_index(indices.value(), planes.back(), Negatives::Refuse, ErrorKind::Runtime,
                     "Found an invalid max index: {} (the input has {} positions)")}};
  return reshape(places.write(zeros(planes, pooled.dtype()), pooled.value(), combiner), shape);
}

template <int SpatialRank>
Value scatter_to_maxima(const Operand& gradient, const Operand& x, const Operand& indices) {
  require_image(x, SpatialRank, /*is_adaptive=*/true);
  require(gradient.dtype() == x.dtype() && gradient.rank() == x.rank());
  return scatter_to_planes(gradient, indices, x.shape(), SpatialRank, Combiner::Sum);
}

template <int SpatialRank>
Result max_unpool(const Operand& x, const Operand& indices, const Shape& lengths,
                  const std::optional<Ints>& strides, const std::optional<Ints>& paddings) {
  // Eager refuses to run then, since places may repeat.
  require(!wants_determinism());
  require_image(x, SpatialRank, /*is_adaptive=*/true);
  require(count_of(lengths) == SpatialRank);
  if (strides && paddings) {
    require(strides->size() == SpatialRank && paddings->size() == SpatialRank);
    require(std::ranges::min(*strides) > 0);
  }
  Shape shape(ArrayRef<Size>(x.shape()).drop_back(SpatialRank));
  for (const Size& length : lengths) {
    require(surely(is_less(0, length)));
    shape.push_back(length);
  }
  return {scatter_to_planes(x, indices, shape, SpatialRank, Combiner::Replace),
          pooled_layout(x, SpatialRank)};
}
LOWER(max_unpool<2>, "max_unpool2d");
LOWER(max_unpool<3>, "max_unpool3d");

/// [planes..., count]: where windows start, if each plane shifts them by its `sample` in [0, 1).
Value fractional_starts(const Value& sample, const Size& room, int64_t count) {
  const Value shift = unsqueeze(sample, sample.rank());
  const Value step = size_as(room, sample.dtype()) / size_as(max(count - 1, 1), sample.dtype());
  const Value starts = cast((cast(iota(count), sample.dtype()) + shift) * step, DType::I64) -
                       cast(shift * step, DType::I64);
  return checked_index(select(iota(count) < size_value(count - 1), starts, size_value(room)),
                       room + 1, Negatives::Refuse, ErrorKind::Runtime,
                       "fractional_max_pool: the random samples must lie in [0, 1)");
}

template <int SpatialRank>
Results fractional_max_pool(const Operand& x, const Ints& sizes, const Ints& counts,
                            const Operand& samples) {
  require_image(x, SpatialRank);
  // Eager places the windows in the image's own precision.
  require(!is_narrow_float(x.dtype()) && samples.dtype() == x.dtype() && samples.rank() == 3);
  require(sizes.size() == SpatialRank && counts.size() == SpatialRank);
  const ArrayRef<Size> lengths = spatial_shape(x, SpatialRank);
  require(surely(is_at_most(product(lengths), std::numeric_limits<int32_t>::max())));
  const int leading = x.rank() - SpatialRank;
  const Size batch = leading == 2 ? x.size(0) : 1;
  require_size(is_at_most(batch, samples.size(0)), ErrorKind::Runtime,
               "Expect _random_samples.size(0) no less then input batch size.");
  require_equal({samples.size(1), samples.size(2)}, {x.size(leading - 1), SpatialRank});
  const Value shifts =
      leading == 2 ? slice(samples.value(), 0, 0, batch) : take_at(samples.value(), 0, 0);

  // [planes..., taps..., windows...].
  Places places{Shape(ArrayRef<Size>(x.shape()).take_front(leading)), dims_between(0, leading)};
  places.shape.append(sizes.begin(), sizes.end());
  places.shape.append(counts.begin(), counts.end());
  Value position;
  for (int d = 0; d < SpatialRank; ++d) {
    const Size room = lengths[d] - sizes[d];
    require(sizes[d] > 0 && counts[d] > 0);
    require(surely(is_at_most(SpatialRank == 2 ? counts[d] - 1 : counts[d], room)));
    // An image's first sample is for its columns.
    const Value sample = take_at(shifts, leading, SpatialRank == 2 ? 1 - d : d);
    Dims start_dims = dims_between(0, leading);
    start_dims.push_back(leading + SpatialRank + d);
    const Value along =
        broadcast_in_dims(fractional_starts(sample, room, counts[d]), places.shape, start_dims) +
        coordinate(places.shape, leading + d);
    places.follows.push_back(-1);
    places.indices.push_back(along);
    const Value narrow = cast(along, DType::I32);
    position = position ? position * size_as(lengths[d], DType::I32) + narrow : narrow;
  }
  Results results = max_over(places.read(x.value()), position,
                             {places.shape, dims_between(leading, x.rank())}, x);
  results[0].layout = results[1].layout = {};
  return results;
}
LOWER(fractional_max_pool<2>, "fractional_max_pool2d");
LOWER(fractional_max_pool<3>, "fractional_max_pool3d");

template <int SpatialRank>
Value fractional_max_pool_backward(const Operand& gradient, const Operand& x, Ignored /*sizes*/,
                                   const Ints& counts, const Operand& indices) {
  require(gradient.rank() > SpatialRank);
  require_equal(spatial_shape(gradient, SpatialRank), Shape(counts.begin(), counts.end()));
  return scatter_to_maxima<SpatialRank>(gradient, x, indices);
}
LOWER(fractional_max_pool_backward<2>, "fractional_max_pool2d_backward");
LOWER(fractional_max_pool_backward<3>, "fractional_max_pool3d_backward");

template <int SpatialRank>
Result adaptive_max_pool_backward(const Operand& gradient, const Operand& x,
                                  const Operand& indices) {
  require_image(gradient, SpatialRank, /*is_adaptive=*/true);
  return {scatter_to_maxima<SpatialRank>(gradient, x, indices), pooled_layout(x, SpatialRank)};
}
LOWER(adaptive_max_pool_backward<2>, "adaptive_max_pool2d_backward");
LOWER(adaptive_max_pool_backward<3>, "adaptive_max_pool3d_backward");

template <int SpatialRank>
Result max_pool_backward(const Operand& gradient, const Operand& x, const Ints& sizes,
                         const Ints& strides, const Ints& paddings, const Ints& dilations,
                         bool ceil_mode, const Operand& indices) {
  const auto windows =
      sliding_windows(x, SpatialRank, sizes, strides, paddings, dilations, ceil_mode);
  require_pooled_shape(gradient, x, windows);
  if (!all_tile(windows)) {
    return {scatter_to_maxima<SpatialRank>(gradient, x, indices), image_layout(x, SpatialRank)};
  }
  require(gradient.dtype() == x.dtype() && indices.dtype() == DType::I64);
  require_pooled_shape(indices, x, windows);
  SmallVector<Value, 3> coordinates;
  for (const Sliding& sliding : windows) {
    coordinates.push_back(iota(sliding.length));
  }
  const Value wide = indices.value();
  const Value winners = cast(wide->prim == Prim::Cast ? wide->operands[0] : wide, DType::I32);
  const Value is_winner =
      eq(over_tiles(winners, windows), flat_positions(coordinates, spatial_shape(x, SpatialRank)));
  return {select(is_winner, over_tiles(gradient.value(), windows), 0),
          image_layout(x, SpatialRank)};
}
LOWER(max_pool_backward<2>, "max_pool2d_with_indices_backward");
LOWER(max_pool_backward<3>, "max_pool3d_with_indices_backward");

}  // namespace
}  // namespace bellows
