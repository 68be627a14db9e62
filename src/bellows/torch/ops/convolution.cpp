// Convolutions, on the channels-last primitives. A transposed convolution is the gradient of a
// plain one with respect to its input.

#include "bellows/torch/ops/places.h"

namespace bellows {
namespace {

Value channels_last(const Operand& x) { return move_dim(widened(x.value()), 1, x.rank() - 1); }

Value channels_first(const Value& x, DType dtype) {
  return cast(move_dim(x, x.rank() - 1, 1), dtype);
}

struct Geometry {
  ConvolutionAttrs attrs;
  DType dtype;
  /// Channels last.
  Shape result_shape;
  Layout layout;
  /// For each spatial dimension, the whole strides in the output padding. The plain convolution of
  /// the result would be so much longer than the input.
  Ints overhangs;

  /// The input, channels last, with zeros for those places.
  Value extended(Value x) const {
    for (int d = 0; d < count_of(overhangs); ++d) {
      if (overhangs[d] > 0) x = padded(x, 1 + d, 0, overhangs[d], like(0, x));
    }
    return x;
  }

  Value trimmed(Value x) const {
    for (int d = 0; d < count_of(overhangs); ++d) {
      if (overhangs[d] > 0) x = slice(x, 1 + d, 0, x.size(1 + d) - overhangs[d]);
    }
    return x;
  }
};

int setting(const Ints& values, int dim, int spatial_rank, int least) {
  require(values.size() == 1 || count_of(values) == spatial_rank);
  const int64_t value = values[values.size() == 1 ? 0 : dim];
  require(value >= least && value <= std::numeric_limits<int>::max());
  return static_cast<int>(value);
}

// Eager keeps volumes channels last only where it calls oneDNN.
bool keeps_volume_format(const Operand& input, const Operand& weight, int64_t groups) {
  constexpr int64_t kLargeInput = 20480;
  const bool has_wide_window = surely(is_less(3, min(weight.size(3), weight.size(4))));
  const Size leading = product(ArrayRef<Size>(input.shape()).drop_back());
  return input.dtype() != DType::F64 &&
         (is_narrow_float(input.dtype()) || groups > 1 || has_wide_window || input.size(0) != 1 ||
          surely(is_less(kLargeInput, leading)));
}

Layout result_layout(const Operand& input, const Operand& weight, int64_t groups) {
  if (input.rank() == 3) {
    const Layout channels_last = {0, 2, 1};
    return layout_like(weight) == channels_last ? channels_last : Layout();
  }
  if (input.rank() == 5 && !keeps_volume_format(input, weight, groups)) {
    return {};
  }
  const MemoryFormat format = suggested_format(input);
  return layout_of(format == MemoryFormat::Contiguous ? suggested_format(weight) : format,
                   input.rank());
}

Geometry geometry_of(const Operand& input, const Operand& weight, const Ints& strides,
                     const Ints& paddings, const Ints& dilations, bool transposed,
                     const Ints& output_paddings, int64_t groups) {
  const int spatial_rank = weight.rank() - 2;
  require(spatial_rank >= 1 && spatial_rank <= 3 && input.rank() == weight.rank());
  require(is_float(input.dtype()) && weight.dtype() == input.dtype());
  require(groups > 0 && surely(is_less(0, weight.numel())) && mod(weight.size(0), groups) == 0);
  const Size grouped = weight.size(1) * groups;
  require_equal(input.size(1), transposed ? weight.size(0) : grouped);

  Geometry geometry{{.groups = static_cast<int>(groups)},
                    input.dtype(),
                    {input.size(0)},
                    result_layout(input, weight, groups)};

  for (int d = 0; d < spatial_rank; ++d) {
    const int64_t stride = setting(strides, d, spatial_rank, 1);
    const int64_t padding = setting(paddings, d, spatial_rank, 0);
    const int64_t dilation = setting(dilations, d, spatial_rank, 1);
    geometry.attrs.strides.push_back(static_cast<int>(stride));
    geometry.attrs.padding.push_back(static_cast<int>(padding));
    geometry.attrs.dilations.push_back(static_cast<int>(dilation));
    const int64_t output_padding = setting(output_paddings, d, spatial_rank, 0);
    require(output_padding < stride || (transposed && output_padding < dilation));
    geometry.overhangs.push_back(output_padding / stride);
    // Only eager's slow kernel takes an overhang, and its volumes are contiguous.
    if (spatial_rank == 3 && output_padding >= stride) geometry.layout = {};
    const Size& length = input.size(2 + d);
    const Size window = (weight.size(2 + d) - 1) * dilation + 1;
    const Size result = transposed ? (length - 1) * stride + window + output_padding - 2 * padding
                                   : floor_div(length + 2 * padding - window, stride) + 1;
    require_size(both(is_less(0, length), is_less(0, result)), ErrorKind::Runtime,
                 "Calculated padded input size per channel: ({}). Kernel size: ({}). Kernel size "
                 "can't be greater than actual input size",
                 {length + 2 * padding, window});
    geometry.result_shape.push_back(result);
  }
  geometry.result_shape.push_back(transposed ? grouped : weight.size(0));
  return geometry;
}

Value convolve(bool transposed, const Value& x, const Value& weight, ArrayRef<Size> shape,
               const Geometry& geometry) {
  const Prim prim = transposed ? Prim::ConvolutionInputGradient : Prim::Convolution;
  return with_factors_of(geometry.dtype,
                         make_node(prim, x.dtype(), shape, {x, weight}, geometry.attrs));
}

Result convolution(const Operand& input, const Operand& weight, const std::optional<Operand>& bias,
                   const Ints& strides, const Ints& paddings, const Ints& dilations,
                   bool transposed, const Ints& output_paddings, int64_t groups) {
  const Geometry geometry =
      geometry_of(input, weight, strides, paddings, dilations, transposed, output_paddings, groups);
  Value result = convolve(transposed, geometry.extended(channels_last(input)),
                          channels_last(weight), geometry.result_shape, geometry);
  if (bias) {
    require(bias->dtype() == input.dtype() && bias->rank() == 1);
    require_equal(bias->size(0), geometry.result_shape.back());
    result = result + widened(bias->value());
  }
  return {channels_first(result, input.dtype()), geometry.layout};
}
LOWER(convolution, "convolution", "_convolution");

Results convolution_backward(const Operand& gradient, const Operand& input, const Operand& weight,
                             Ignored /*bias_sizes*/, const Ints& strides, const Ints& paddings,
                             const Ints& dilations, bool transposed, const Ints& output_paddings,
                             int64_t groups, const std::vector<bool>& wanted) {
  const Geometry geometry =
      geometry_of(input, weight, strides, paddings, dilations, transposed, output_paddings, groups);
  const DType dtype = input.dtype();
  require(gradient.dtype() == dtype && gradient.rank() == input.rank());
  const Value dy = channels_last(gradient);
  const Value x = geometry.extended(channels_last(input));
  const Value w = channels_last(weight);
  require_equal(dy.shape(), geometry.result_shape);

  Results results(3);
  if (wanted[0]) {
    const Value dx = geometry.trimmed(convolve(!transposed, dy, w, x.shape(), geometry));
    results[0] = {channels_first(dx, dtype), geometry.layout};
  }
  if (wanted[1]) {
    const Value dw = make_node(Prim::ConvolutionWeightGradient, w.dtype(), w.shape(),
                               {transposed ? x : dy, transposed ? dy : x}, geometry.attrs);
    results[1] = {channels_first(with_factors_of(dtype, dw), dtype), geometry.layout};
  }
  if (wanted[2]) {
    results[2] = cast(reduce(dy, Combiner::Sum, dims_between(0, dy.rank() - 1)), dtype);
  }
  return results;
}
LOWER(convolution_backward, "convolution_backward");

}  // namespace
}  // namespace bellows
