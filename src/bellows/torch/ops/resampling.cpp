// Upsampling, and padding with the image's own elements. Each works one dimension at a time, where
// an output is a weighted sum of a few inputs; its gradient sends the same weights back.

#include "bellows/torch/ops/resampling.h"

#include "bellows/torch/ops/windows.h"

namespace bellows {
namespace {

constexpr double kCubicA = -0.75;

}  // namespace

std::array<Value, 4> cubic_weights(const Value& t) {
  const auto near = [](const Value& x) { return ((kCubicA + 2) * x - (kCubicA + 3)) * x * x + 1; };
  const auto far = [](const Value& x) {
    return ((kCubicA * x - 5 * kCubicA) * x + 8 * kCubicA) * x - 4 * kCubicA;
  };
  return {far(t + 1), near(t), near(1 - t), far(2 - t)};
}

std::array<Value, 4> cubic_slopes(const Value& t) {
  const auto near = [](const Value& x) { return (3 * (kCubicA + 2) * x - 2 * (kCubicA + 3)) * x; };
  const auto far = [](const Value& x) {
    return (3 * kCubicA * x - 10 * kCubicA) * x + 8 * kCubicA;
  };
  return {far(t + 1), near(t), -near(1 - t), -far(2 - t)};
}

Value Stretch::step(DType dtype) const {
  if (align_corners) {
    return size_as(is_less(1, count) * (length - 1), dtype) / size_as(max(count - 1, 1), dtype);
  }
  return factor > 0 ? float_parameter(1 / *factor, dtype)
                    : size_as(length, dtype) / size_as(count, dtype);
}

Value Stretch::centres(DType dtype) const {
  const Value outputs = cast(iota(count), dtype);
  return align_corners ? step(dtype) * outputs : step(dtype) * (outputs + 0.5) - 0.5;
}

SmallVector<Stretch, 3> stretches_of(ArrayRef<Size> input_shape, ArrayRef<Size> counts,
                                     int spatial_rank, bool align_corners,
                                     ArrayRef<std::optional<double>> factors) {
  require(count_of(counts) == spatial_rank && count_of(input_shape) == spatial_rank + 2);
  require(surely(is_less(0, input_shape[1])));
  SmallVector<Stretch, 3> stretches;
  for (int d = 0; d < spatial_rank; ++d) {
    const Stretch stretch{input_shape[2 + d], counts[d], factors[d], align_corners};
    require_size(both(is_less(0, stretch.length), is_less(0, stretch.count)), ErrorKind::Runtime,
                 "Input and output sizes should be greater than 0, but got input ({}) and output "
                 "({})",
                 {stretch.length, stretch.count});
    stretches.push_back(stretch);
  }
  return stretches;
}

namespace {

/// For each output along a dimension, an input and its weight. A lone tap has no weights.
struct Tap {
  Value positions;
  Value weights;
};

using Taps = SmallVector<Tap>;

/// For each of the last dimensions.
using Resampling = SmallVector<Taps, 3>;

Value weighted(const Value& x, const Tap& tap, int dim) {
  return tap.weights ? widened(x) * aligned_at(tap.weights, dim, x.rank()) : x;
}

Value resample(const Value& image, const Resampling& resampling) {
  Value x = image;
  for (int d = count_of(resampling) - 1, dim = x.rank() - 1; d >= 0; --d, --dim) {
    Value sum;
    for (const Tap& tap : resampling[d]) {
      const Value term = weighted(take_slices(x, dim, tap.positions), tap, dim);
      sum = sum ? sum + term : term;
    }
    x = sum;
  }
  return cast(x, image.dtype());
}

Value resample_gradient(const Operand& gradient, const Resampling& resampling,
                        ArrayRef<Size> input_shape) {
  require(is_float(gradient.dtype()) && gradient.rank() == count_of(input_shape));
  int dim = gradient.rank() - count_of(resampling);
  require_equal(ArrayRef<Size>(gradient.shape()).take_front(dim), input_shape.take_front(dim));
  Value x = widened(gradient.value());
  for (const Taps& taps : resampling) {
    require_equal(x.size(dim), taps[0].positions.size(0));
    Value sum = zeros(with_size(x.shape(), dim, input_shape[dim]), x.dtype());
    for (const Tap& tap : taps) {
      sum = slices_at(sum.shape(), dim, tap.positions)
                .write(sum, weighted(x, tap, dim), Combiner::Sum);
    }
    x = sum;
    ++dim;
  }
  return cast(x, gradient.dtype());
}

Value clamped(const Value& positions, const Size& length) {
  return minimum(maximum(positions, 0), size_value(length - 1));
}

enum class Border : uint8_t { Reflect, Replicate };

Resampling padding_of(const Operand& x, int spatial_rank, const Shape& pads, Border border) {
  require(count_of(pads) == 2 * spatial_rank && x.dtype() != DType::Bool);
  require(x.rank() == spatial_rank + 1 || x.rank() == spatial_rank + 2);
  require_size(is_less(0, x.size(x.rank() - spatial_rank - 1)), ErrorKind::Runtime,
               "Expected a tensor with possibly 0 batch size and other non-zero dimensions");
  Resampling resampling;
  for (int d = spatial_rank - 1; d >= 0; --d) {
    const Size& length = x.size(x.rank() - 1 - d);
    const Size& before = pads[2 * d];
    const Size& after = pads[2 * d + 1];
    const Size count = length + before + after;
    require_size(both(is_less(0, length), is_less(0, count)), ErrorKind::Runtime,
                 "input ({}) is too small. Calculated output: {}", {length, count});
    Value positions = iota(count) - size_value(before);
    if (border == Border::Reflect) {
      require_size(is_less(max(before, after), length), ErrorKind::Runtime,
                   "Padding size should be less than the corresponding input dimension, but got: "
                   "padding ({}, {}) at a dimension of size {}",
                   {before, after, length});
      const Value last = size_value(length - 1);
      positions = last - abs(last - abs(positions));
    }
    resampling.push_back({{clamped(positions, length), {}}});
  }
  return resampling;
}

template <int SpatialRank, Border Kind>
Result pad(const Operand& x, const Shape& pads) {
  return {resample(x.value(), padding_of(x, SpatialRank, pads, Kind)),
          layout_of(suggested_format(x), x.rank())};
}
LOWER((pad<1, Border::Reflect>), "reflection_pad1d");
LOWER((pad<2, Border::Reflect>), "reflection_pad2d");
LOWER((pad<3, Border::Reflect>), "reflection_pad3d");
LOWER((pad<1, Border::Replicate>), "replication_pad1d");
LOWER((pad<2, Border::Replicate>), "replication_pad2d");
LOWER((pad<3, Border::Replicate>), "replication_pad3d");

template <int SpatialRank, Border Kind>
Result pad_backward(const Operand& gradient, const Operand& x, const Shape& pads) {
  require(gradient.dtype() == x.dtype());
  return {resample_gradient(gradient, padding_of(x, SpatialRank, pads, Kind), x.shape()),
          image_layout(x, SpatialRank)};
}
LOWER((pad_backward<1, Border::Reflect>), "reflection_pad1d_backward");
LOWER((pad_backward<2, Border::Reflect>), "reflection_pad2d_backward");
LOWER((pad_backward<3, Border::Reflect>), "reflection_pad3d_backward");
LOWER((pad_backward<1, Border::Replicate>), "replication_pad1d_backward");
LOWER((pad_backward<2, Border::Replicate>), "replication_pad2d_backward");
LOWER((pad_backward<3, Border::Replicate>), "replication_pad3d_backward");

enum class Filter : uint8_t { Nearest, NearestExact, Linear, Cubic };

using Factor = std::optional<double>;

Taps nearest_taps(const Stretch& stretch, bool exact, DType dtype) {
  // Where a factor only rounds to 1 or 2, eager's kernels disagree with each other.
  for (const int whole : {1, 2}) {
    require(!stretch.factor || stretch.factor == whole ||
            !surely_equal(stretch.count, stretch.length * whole));
  }
  const Value outputs = cast(iota(stretch.count), dtype);
  const Value source = cast(stretch.step(dtype) * (exact ? outputs + 0.5 : outputs), DType::F32);
  return {{clamped(cast(source, DType::I64), stretch.length), {}}};
}

Taps interpolating_taps(const Stretch& stretch, Filter filter, DType dtype) {
  Value centres = stretch.centres(dtype);
  if (filter == Filter::Linear) {
    // As for the nearest, with a factor that rounds to 1.
    require(stretch.align_corners || stretch.factor.value_or(1) == 1 ||
            !surely_equal(stretch.count, stretch.length));
    centres = maximum(centres, 0);
  }
  const Value below = minimum(floor(centres), size_as(stretch.length - 1, dtype));
  const Value fraction = minimum(centres - below, 1);
  const auto neighbour = [&](int offset) {
    return clamped(cast(below, DType::I64) + offset, stretch.length);
  };
  if (filter == Filter::Linear) {
    return {{neighbour(0), 1 - fraction}, {neighbour(1), fraction}};
  }
  Taps taps;
  for (const Value& weights : cubic_weights(fraction)) {
    taps.push_back({neighbour(count_of(taps) - 1), weights});
  }
  return taps;
}

Resampling upsampling_of(ArrayRef<Size> input_shape, DType dtype, const Shape& counts,
                         int spatial_rank, Filter filter, bool align_corners,
                         ArrayRef<Factor> factors) {
  require(is_float(dtype));
  Resampling resampling;
  for (const Stretch& stretch :
       stretches_of(input_shape, counts, spatial_rank, align_corners, factors)) {
    resampling.push_back(
        filter >= Filter::Linear
            ? interpolating_taps(stretch, filter, arithmetic_type(dtype))
            : nearest_taps(stretch, filter == Filter::NearestExact, arithmetic_type(dtype)));
  }
  return resampling;
}

template <int SpatialRank, Filter Kind>
Result interpolate(const Operand& x, const Shape& counts, bool align_corners, Factor first,
                   Factor second, Factor third) {
  return {resample(x.value(), upsampling_of(x.shape(), x.dtype(), counts, SpatialRank, Kind,
                                            align_corners, {first, second, third})),
          image_layout(x, SpatialRank)};
}
LOWER((interpolate<1, Filter::Linear>), "upsample_linear1d");
LOWER((interpolate<2, Filter::Linear>), "upsample_bilinear2d");
LOWER((interpolate<3, Filter::Linear>), "upsample_trilinear3d");
LOWER((interpolate<2, Filter::Cubic>), "upsample_bicubic2d");

template <int SpatialRank, Filter Kind>
Result interpolate_backward(const Operand& gradient, const Shape& counts, const Shape& input_shape,
                            bool align_corners, Factor first, Factor second, Factor third) {
  const Resampling resampling = upsampling_of(input_shape, gradient.dtype(), counts, SpatialRank,
                                              Kind, align_corners, {first, second, third});
  const bool is_contiguous = Kind == Filter::Cubic || (SpatialRank == 3 && Kind != Filter::Linear);
  return {resample_gradient(gradient, resampling, input_shape),
          is_contiguous ? Layout() : image_layout(gradient, SpatialRank)};
}
LOWER((interpolate_backward<1, Filter::Linear>), "upsample_linear1d_backward");
LOWER((interpolate_backward<2, Filter::Linear>), "upsample_bilinear2d_backward");
LOWER((interpolate_backward<3, Filter::Linear>), "upsample_trilinear3d_backward");
LOWER((interpolate_backward<2, Filter::Cubic>), "upsample_bicubic2d_backward");

template <int SpatialRank, Filter Kind>
Result nearest(const Operand& x, const Shape& counts, Factor first, Factor second, Factor third) {
  return interpolate<SpatialRank, Kind>(x, counts, false, first, second, third);
}
LOWER((nearest<1, Filter::Nearest>), "upsample_nearest1d");
LOWER((nearest<2, Filter::Nearest>), "upsample_nearest2d");
LOWER((nearest<3, Filter::Nearest>), "upsample_nearest3d");
LOWER((nearest<1, Filter::NearestExact>), "_upsample_nearest_exact1d");
LOWER((nearest<2, Filter::NearestExact>), "_upsample_nearest_exact2d");
LOWER((nearest<3, Filter::NearestExact>), "_upsample_nearest_exact3d");

template <int SpatialRank, Filter Kind>
Result nearest_backward(const Operand& gradient, const Shape& counts, const Shape& input_shape,
                        Factor first, Factor second, Factor third) {
  return interpolate_backward<SpatialRank, Kind>(gradient, counts, input_shape, false, first,
                                                 second, third);
}
LOWER((nearest_backward<1, Filter::Nearest>), "upsample_nearest1d_backward");
LOWER((nearest_backward<2, Filter::Nearest>), "upsample_nearest2d_backward");
LOWER((nearest_backward<3, Filter::Nearest>), "upsample_nearest3d_backward");
LOWER((nearest_backward<1, Filter::NearestExact>), "_upsample_nearest_exact1d_backward");
LOWER((nearest_backward<2, Filter::NearestExact>), "_upsample_nearest_exact2d_backward");
LOWER((nearest_backward<3, Filter::NearestExact>), "_upsample_nearest_exact3d_backward");

}  // namespace
}  // namespace bellows
