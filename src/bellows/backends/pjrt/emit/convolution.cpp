#include "bellows/backends/pjrt/emit/primitives.h"
#include "bellows/support/error.h"

// Windows are never padded, and nor are channels that are divided into groups: see size_roles.h.
// Other padding is zeroed, and then reads as the convolution's own.

namespace bellows::pjrt {
namespace {

struct Geometry {
  explicit Geometry(const OpContext& op) : spatial(op.instruction.rank() - 2) {
    const auto attrs = op.attrs<ConvolutionAttrs>();
    groups = attrs.groups;
    strides.assign(attrs.strides.begin(), attrs.strides.end());
    padding.assign(attrs.padding.begin(), attrs.padding.end());
    dilations.assign(attrs.dilations.begin(), attrs.dilations.end());
  }

  int spatial;
  int groups;
  Lengths strides;
  Lengths padding;
  Lengths dilations;
};

struct Window {
  Lengths strides;
  Lengths low_padding;
  Lengths input_dilations;
  Lengths dilations;
};

// XLA's names for the first and last dimensions of the input, the window and the result.
struct Labels {
  std::string_view input;
  std::string_view window;
  std::string_view result;
};

// The padding at the far end is whatever gives the result's shape.
Tensor convolve(const OpContext& op, const Tensor& input, const Tensor& weight,
                const Window& window, Labels labels, int feature_groups, int batch_groups) {
  const Lengths& shape = op.shape;
  if (input.is_empty() || weight.is_empty()) return broadcast(op.zero(), shape);
  Multiplication multiplication = op.multiplication();
  // cuDNN gives its operands' dtype, and XLA would widen those to get another.
  if (op.platform == Platform::Cuda) multiplication.result_dtype = input.dtype;
  const int spatial = input.rank() - 2;
  std::string padding;
  for (int i = 0; i < spatial; ++i) {
    const int64_t reach =
        (shape[i + 1] - 1) * window.strides[i] + (weight.shape[i + 1] - 1) * window.dilations[i];
    const int64_t end = (input.shape[i + 1] - 1) * window.input_dilations[i];
    const int64_t low = window.low_padding[i];
    padding += text(i == 0 ? "[" : ", [", low, ", ", reach - end - low, "]");
  }
  const auto layout = [&](std::string_view ends) {
    return text('[', ends[0], ", ", joined(dim_range(0, spatial)), ", ", ends[1], ']');
  };
  // XLA's partitioner gives wrong values for many divisions of images, windows and groups.
  const auto guarded = [&](const Tensor& x, int grouped_dim) {
    Dims dims = dim_range(1, spatial + 1);
    if (feature_groups > 1) dims.push_back(grouped_dim);
    return undivided(x, dims);
  };
  const int last = spatial + 1;
  const Tensor result = op.function.add(
      "stablehlo.convolution",
      {guarded(input, last), guarded(weight, labels.window[0] == 'o' ? 0 : last)},
      text("{dimension_numbers = #stablehlo.conv<", layout(labels.input), 'x',
           layout(labels.window), "->", layout(labels.result), ">, window_strides = ",
           array_attribute(window.strides), ", padding = dense<[", padding, "]> : tensor<", spatial,
           "x2xi64>, lhs_dilation = ", array_attribute(window.input_dilations),
           ", rhs_dilation = ", array_attribute(window.dilations),
           ", feature_group_count = ", feature_groups, " : i64, batch_group_count = ", batch_groups,
           " : i64, ", multiplication.attribute(), "}"),
      multiplication.result_dtype, shape);
  return convert(guarded(result, last), op.instruction.dtype);
}

// [groups * o, window..., c] becomes [o, window..., groups * c].
Tensor move_groups_last(const Tensor& weight, int groups) {
  if (groups == 1) return weight;
  Lengths split{groups, weight.shape[0] / groups};
  split.append(weight.shape.begin() + 1, weight.shape.end());
  Dims order = dim_range(1, count_of(split));
  order.insert(order.end() - 1, 0);
  Lengths moved(split.begin() + 1, split.end() - 1);
  moved.push_back(groups * split.back());
  return reshape(transpose(reshape(weight, split), order), moved);
}

// The pixels of `x` that one place in the window meets, in the shape of the result's images.
Tensor pixels_at(Tensor x, ArrayRef<int64_t> place, const Geometry& geometry,
                 const Lengths& result) {
  for (int i = 0; i < geometry.spatial; ++i) {
    x = slice(x, i + 1, place[i] * geometry.dilations[i], result[i + 1], geometry.strides[i]);
  }
  return x;
}

// A product for each place in the window. XLA's own form has groups in its batch, and then the
// partitioner gives wrong values if the images are spread over devices.
Tensor grouped_weight_gradient(const OpContext& op, const Geometry& geometry, const Tensor& x,
                               const Tensor& gradient) {
  if (x.is_empty() || gradient.is_empty()) return broadcast(op.zero(), op.shape);
  const ArrayRef<int64_t> window = ArrayRef<int64_t>(op.shape).slice(1, geometry.spatial);
  Lengths starts(x.rank(), 0);
  Lengths reach = x.shape;
  for (int i = 0; i < geometry.spatial; ++i) {
    starts[i + 1] = geometry.padding[i];
    reach[i + 1] = (gradient.shape[i + 1] - 1) * geometry.strides[i] +
                   (window[i] - 1) * geometry.dilations[i] + 1;
  }
  const Tensor padded = pad(x, starts, reach, op.function.integer(0, x.dtype));
  const auto by_group = [&](const Tensor& images) {
    return reshape(images, {element_count(ArrayRef<int64_t>(images.shape).drop_back()),
                            geometry.groups, images.shape.back() / geometry.groups});
  };
  SmallVector<Tensor> parts;
  for (int64_t number = 0; number < element_count(window); ++number) {
    Lengths place;
    for (int i = 0; i < geometry.spatial; ++i) {
      place.push_back(number / element_count(window.drop_front(i + 1)) % window[i]);
    }
    const Tensor pixels = pixels_at(padded, place, geometry, gradient.shape);
    const Tensor part =
        dot(by_group(gradient), by_group(pixels), {1}, {1}, 0, 0, op.multiplication());
    parts.push_back(reshape(part, {op.shape.front(), 1, op.shape.back()}));
  }
  return convert(reshape(concatenate(parts, 1), op.shape), op.instruction.dtype);
}

// Until a count of channels has been measured, it has a guessed value that the groups may not
// divide. That execution reports the true count, and its results are dropped.
bool fits_groups(int groups, const Lengths& input, const Lengths& weight, const Lengths& result) {
  return groups == 1 || (input.back() == groups * weight.back() && weight.front() % groups == 0 &&
                         weight.front() == result.back());
}

PaddedShape with_ends(PaddedShape padded_dims, PaddedDim first, PaddedDim last) {
  padded_dims.front() = first;
  padded_dims.back() = last;
  return padded_dims;
}

}  // namespace

Tensor emit_convolution(const OpContext& op) {
  const Geometry geometry(op);
  if (!fits_groups(geometry.groups, op.tensor(0).shape, op.tensor(1).shape, op.shape)) {
    return broadcast(op.zero(), op.shape);
  }
  const PaddedShape& input = op.operand(0).padded_dims;
  const PaddedShape& weight = op.operand(1).padded_dims;
  const PaddedDim summed =
      geometry.groups > 1 ? weight.back() : tighter(input.back(), weight.back());
  const PaddedDim channels = geometry.groups > 1 ? input.back() : summed;
  const Tensor x = op.zero_padded(0, with_ends(input, op.padded_dims.front(), channels));
  const Tensor w = op.zero_padded(1, with_ends(weight, op.padded_dims.back(), summed));
  const Window window{geometry.strides, geometry.padding, Lengths(geometry.spatial, 1),
                      geometry.dilations};
  return convolve(op, x, w, window, {"bf", "oi", "bf"}, geometry.groups, 1);
}

Tensor emit_convolution_input_gradient(const OpContext& op) {
  const Geometry geometry(op);
  if (!fits_groups(geometry.groups, op.shape, op.tensor(1).shape, op.tensor(0).shape)) {
    return broadcast(op.zero(), op.shape);
  }
  const PaddedShape& gradient = op.operand(0).padded_dims;
  const PaddedShape& weight = op.operand(1).padded_dims;
  const PaddedDim summed = tighter(gradient.back(), weight.front());
  const PaddedDim channels = geometry.groups > 1 ? weight.back() : op.padded_dims.back();
  const Tensor g = op.zero_padded(0, with_ends(gradient, op.padded_dims.front(), summed));
  const Tensor w = op.zero_padded(1, with_ends(weight, summed, channels));
  Window window{Lengths(geometry.spatial, 1), {}, geometry.strides, geometry.dilations};
  for (int i = 0; i < geometry.spatial; ++i) {
    window.low_padding.push_back((w.shape[i + 1] - 1) * geometry.dilations[i] -
                                 geometry.padding[i]);
  }
  const Tensor flipped =
      reverse(move_groups_last(w, geometry.groups), dim_range(1, geometry.spatial + 1));
  return convolve(op, g, flipped, window, {"bf", "io", "bf"}, geometry.groups, 1);
}

// The gradient is the window that slides over the input, and the batch is what is summed.
Tensor emit_convolution_weight_gradient(const OpContext& op) {
  const Geometry geometry(op);
  if (!fits_groups(geometry.groups, op.tensor(1).shape, op.shape, op.tensor(0).shape)) {
    return broadcast(op.zero(), op.shape);
  }
  const PaddedShape& gradient = op.operand(0).padded_dims;
  const PaddedShape& input = op.operand(1).padded_dims;
  const PaddedDim batch = tighter(gradient.front(), input.front());
  const PaddedDim channels = geometry.groups > 1 ? input.back() : op.padded_dims.back();
  const Tensor g = op.zero_padded(0, with_ends(gradient, batch, op.padded_dims.front()));
  const Tensor x = op.zero_padded(1, with_ends(input, batch, channels));
  if (geometry.groups > 1 && op.function.device_count() > 1) {
    return grouped_weight_gradient(op, geometry, x, g);
  }
  const Window window{geometry.dilations, geometry.padding, Lengths(geometry.spatial, 1),
                      geometry.strides};
  return convolve(op, x, g, window, {"fb", "io", "fb"}, 1, geometry.groups);
}

}  // namespace bellows::pjrt
