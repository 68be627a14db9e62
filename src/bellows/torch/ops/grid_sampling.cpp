// Sampling an image or a volume at the points of a grid, and affine grids.

#include "bellows/torch/ops/places.h"
#include "bellows/torch/ops/resampling.h"

namespace bellows {
namespace {

Value affine_grid(const Operand& theta, const Shape& size, bool align_corners) {
  const int spatial_rank = count_of(size) - 2;
  require((spatial_rank == 2 || spatial_rank == 3) && theta.rank() == 3);
  require(is_float(theta.dtype()) && !is_narrow_float(theta.dtype()));
  require_equal(theta.shape(), {size[0], spatial_rank, spatial_rank + 1});
  const DType dtype = theta.dtype();
  const int rank = spatial_rank + 2;
  Shape shape = without_dim(size, 1);
  shape.push_back(spatial_rank);
  const auto column = [&](int j) {
    return broadcast_in_dims(take_at(theta.value(), 2, j), shape, {0, rank - 1});
  };
  Value grid = column(spatial_rank);
  for (int j = 0; j < spatial_rank; ++j) {
    const int dim = spatial_rank - j;
    const Size& length = shape[dim];
    require(surely(is_less(0, length)));
    const Value centred = cast(iota(length) * 2 - size_value(length - 1), dtype);
    const Value steps = centred / size_as(align_corners ? max(length - 1, 1) : length, dtype);
    grid = grid + column(j) * aligned_at(steps, dim, rank);
  }
  return grid;
}
LOWER(affine_grid, "affine_grid_generator");

enum Interpolation : uint8_t { kBilinear, kNearest, kBicubic };
enum Padding : uint8_t { kZeros, kBorder, kReflection };

/// A coordinate in pixels, and its derivative by the grid's.
struct Coordinate {
  Value pixels;
  Value slope;
};

/// One of the pixels that a point touches along an axis. All are [batch, 1, points...].
struct Neighbour {
  Value position;
  Value is_inside;
  Value weight;
  Value slope;
};

/// Where padding takes a coordinate that is NaN. Each of eager's kernels has its own answer.
enum class NanGoes : uint8_t { ToFirst, ToLast, Nowhere };

struct Axis {
  Size length;
  int64_t padding;
  bool align_corners;
  NanGoes nan_goes;

  Coordinate in_pixels(const Value& grid) const {
    const Value scale = size_as(align_corners ? length - 1 : length, grid.dtype()) / 2;
    return {align_corners ? (grid + 1) * scale : (grid + 1) * scale - 0.5, scale};
  }

  Coordinate reflected(const Coordinate& x) const {
    const double edge = align_corners ? 0 : -0.5;
    const Value period = size_as(2 * (align_corners ? length - 1 : length), x.pixels.dtype());
    const Value distance = abs(x.pixels - edge);
    const Value phase = distance - trunc(distance / period) * period;
    const Value returns = phase > period - phase;
    return {select(returns, period - phase, phase) + edge,
            select(returns ^ (x.pixels < edge), -x.slope, x.slope)};
  }

  // Every point of an axis whose period is 0 lands on 0.
  Coordinate brought_inside(Coordinate x) const {
    if (padding == kZeros) {
      return x;
    }
    if (padding == kReflection) {
      x = reflected(x);
    }
    const Value last = size_as(length - 1, x.pixels.dtype());
    Value pixels = select(x.pixels > 0, minimum(x.pixels, last), 0);
    if (nan_goes != NanGoes::ToFirst) {
      pixels = select(is_nan(x.pixels) & (last > 0), nan_goes == NanGoes::ToLast ? last : x.pixels,
                      pixels);
    }
    return {pixels, select((x.pixels > 0) & (x.pixels < last), x.slope, 0)};
  }

  Neighbour at(const Value& pixel, const Value& weight, const Value& slope) const {
    const Value is_inside = (pixel >= 0) & (pixel < size_as(length, pixel.dtype()));
    return {cast(select(is_inside, pixel, 0), DType::I64), is_inside, weight, slope};
  }

  SmallVector<Neighbour> neighbours(const Value& grid, int64_t interpolation) const {
    const Coordinate raw = in_pixels(grid);
    const Coordinate x = interpolation == kBicubic ? raw : brought_inside(raw);
    if (interpolation == kNearest) {
      return {at(round(x.pixels), like(1, grid), like(0, grid))};
    }
    const Value below = floor(x.pixels);
    const Value fraction = x.pixels - below;
    if (interpolation == kBilinear) {
      return {at(below, 1 - fraction, -x.slope), at(below + 1, fraction, x.slope)};
    }
    const auto weights = cubic_weights(fraction);
    const auto slopes = cubic_slopes(fraction);
    SmallVector<Neighbour> result;
    for (int i = 0; i < count_of(weights); ++i) {
      result.push_back(
          at(brought_inside({below + (i - 1), x.slope}).pixels, weights[i], slopes[i] * x.slope));
    }
    return result;
  }
};

/// One of the pixels that each point touches.
struct Sample {
  /// Among the image's pixels, in row-major order.
  Value position;
  Value is_inside;
  Value weight;
  /// The weight's derivative by each component of the grid.
  SmallVector<Value, 3> slopes;

  // Outside an image eager reads zeros, which lets a NaN factor through. Of a volume it reads none.
  Value times(const Value& pixels, const Value& factor) const {
    return slopes.size() == 2 ? select(is_inside, pixels, 0) * factor
                              : select(is_inside, pixels * factor, 0);
  }

  /// With one more axis, inside of those so far. The grid's components go from the inside out.
  Sample joined(const Neighbour& neighbour, const Size& length) const {
    Sample next{position ? position * size_value(length) + neighbour.position : neighbour.position,
                is_inside & neighbour.is_inside,
                weight * neighbour.weight,
                {weight * neighbour.slope}};
    for (const Value& slope : slopes) {
      next.slopes.push_back(slope * neighbour.weight);
    }
    return next;
  }
};

SmallVector<Sample> samples_of(const Operand& image, const Operand& grid, int spatial_rank,
                               int64_t interpolation, int64_t padding, bool align_corners,
                               NanGoes nan_goes) {
  const int last = spatial_rank + 1;
  require(image.rank() == last + 1 && grid.rank() == last + 1 && grid.size(last) == spatial_rank);
  require(is_float(image.dtype()) && !is_narrow_float(image.dtype()));
  require(grid.dtype() == image.dtype());
  require(surely(is_less(0, product(ArrayRef<Size>(image.shape()).drop_front(2)))));
  require(interpolation >= kBilinear && interpolation <= (spatial_rank == 2 ? kBicubic : kNearest));
  require(padding >= kZeros && padding <= kReflection);
  require_equal(image.size(0), grid.size(0));
  SmallVector<Sample> samples = {{Value(), constant(1, DType::Bool), constant(1, image.dtype())}};
  for (int dim = 2; dim <= last; ++dim) {
    const auto neighbours = Axis{image.size(dim), padding, align_corners, nan_goes}.neighbours(
        unsqueeze(take_at(grid.value(), last, last - dim), 1), interpolation);
    SmallVector<Sample> joined;
    for (const Sample& sample : samples) {
      for (const Neighbour& neighbour : neighbours) {
        joined.push_back(sample.joined(neighbour, image.size(dim)));
      }
    }
    samples = std::move(joined);
  }
  return samples;
}

/// [batch, channels, pixels], so that one index finds a pixel.
Value planes_of(const Operand& image) {
  const Size pixels = product(ArrayRef<Size>(image.shape()).drop_front(2));
  return reshape(image.value(), {image.size(0), image.size(1), pixels});
}

Places in_each_plane(const Value& planes, const Value& position) {
  Shape shape = position.shape();
  shape[0] = planes.size(0);
  shape[1] = planes.size(1);
  return {shape, {0, 1, -1}, {position}};
}

template <int SpatialRank>
Value grid_sample(const Operand& image, const Operand& grid, int64_t interpolation, int64_t padding,
                  bool align_corners) {
  const auto samples = samples_of(image, grid, SpatialRank, interpolation, padding, align_corners,
                                  SpatialRank == 2 ? NanGoes::ToFirst : NanGoes::ToLast);
  const Value planes = planes_of(image);
  Value sum;
  for (const Sample& sample : samples) {
    const Value term =
        sample.times(in_each_plane(planes, sample.position).read(planes), sample.weight);
    sum = sum ? sum + term : term;
  }
  return sum;
}
LOWER(grid_sample<2>, "grid_sampler_2d");
LOWER(grid_sample<3>, "grid_sampler_3d");

template <int SpatialRank>
Results grid_sample_backward(const Operand& gradient, const Operand& image, const Operand& grid,
                             int64_t interpolation, int64_t padding, bool align_corners,
                             const std::vector<bool>& wanted) {
  const auto samples = samples_of(image, grid, SpatialRank, interpolation, padding, align_corners,
                                  SpatialRank == 2 ? NanGoes::ToFirst : NanGoes::Nowhere);
  require(gradient.dtype() == image.dtype());
  const Value planes = planes_of(image);
  require_equal(gradient.shape(), in_each_plane(planes, samples[0].position).shape);
  // What falls outside goes to a spare pixel, which saves a branch for each channel.
  const Size& spare = planes.size(2);
  Value d_planes = zeros(with_size(planes.shape(), 2, spare + 1), image.dtype());
  SmallVector<Value, 3> d_grid(SpatialRank, like(0, planes));
  for (const Sample& sample : samples) {
    d_planes = in_each_plane(planes, select(sample.is_inside, sample.position, size_value(spare)))
                   .write(d_planes, gradient.value() * sample.weight, Combiner::Sum);
    const Value pixels = in_each_plane(planes, sample.position).read(planes);
    for (int component = 0; component < SpatialRank; ++component) {
      d_grid[component] = d_grid[component] + sample.times(pixels, sample.slopes[component]);
    }
  }
  for (Value& slope : d_grid) {
    slope = unsqueeze(reduce(slope * gradient.value(), Combiner::Sum, {1}), SpatialRank + 1);
  }
  const Value d_image = reshape(slice(d_planes, 2, 0, spare), image.shape());
  return {wanted[0] ? d_image : Value(), interpolation == kNearest
                                             ? zeros(grid.shape(), grid.dtype())
                                             : concat(d_grid, SpatialRank + 1)};
}
LOWER(grid_sample_backward<2>, "grid_sampler_2d_backward");
LOWER(grid_sample_backward<3>, "grid_sampler_3d_backward");

}  // namespace
}  // namespace bellows
