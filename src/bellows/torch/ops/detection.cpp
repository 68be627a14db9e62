// torchvision's operators for object detectors.

#include <cmath>
#include <limits>

#include "bellows/runtime/recording/selections.h"
#include "bellows/torch/lowering/rules.h"

namespace bellows {
namespace {

// Eager compares in float64. A float32 exceeds the threshold just when it exceeds this.
double rounded_down(double threshold, DType dtype) {
  const auto nearest = static_cast<float>(threshold);
  if (dtype == DType::F64) return threshold;
  return nearest > threshold ? std::nextafter(nearest, -std::numeric_limits<float>::infinity())
                             : nearest;
}

Value nms(const Operand& boxes, const Operand& scores, double threshold) {
  const DType dtype = boxes.dtype();
  require(boxes.rank() == 2 && scores.rank() == 1);
  require(is_wide_float(dtype) && scores.dtype() == dtype);
  require_equal(boxes.shape(), {scores.size(0), 4});
  const Size& count = scores.size(0);
  const Value order = arg_sort(scores.value(), true, count);
  const Value best_first = gather(boxes.value(), {kIndexed, 1}, {unsqueeze(order, 1)}, {count, 4});
  const Value survives =
      make_node(Prim::Suppress, DType::Bool, {count},
                {best_first, parameter(to_bits(rounded_down(threshold, dtype), dtype), dtype)});
  const Value kept = flatten(true_coordinates(survives));
  return gather(order, {kIndexed}, {kept}, kept.shape());
}
LOWER(nms, "torchvision::nms");

/// Where the bins of `roi_align` are sampled. Each sample lies between two pixels of each axis, and
/// so makes two taps.
class Sampling {
 public:
  /// `images` is channels first, and `ratio` is the samples across a bin, or at most 0 for as many
  /// as it has pixels.
  Sampling(const Operand& rois, ArrayRef<Size> images, double scale, const Size& rows,
           const Size& columns, int64_t ratio, bool is_aligned)
      : dtype_(rois.dtype()), ratio_(ratio), is_aligned_(is_aligned) {
    require(is_wide_float(dtype_) && rois.rank() == 2);
    require_equal(rois.size(1), 5);
    for (const Size& size : {rows, columns, images[2], images[3]})
      require(surely(is_less(0, size)));
    corners_ = slice(rois.value(), 1, 1, 4) * parameter(to_bits(scale, dtype_), dtype_);
    if (is_aligned) corners_ = corners_ - 0.5;
    image_of_ =
        checked_index(cast(take_at(rois.value(), 1, 0), DType::I64), images[0], Negatives::Refuse,
                      ErrorKind::Index, "a box of roi_align is in image {}, but the batch has {}");
    down_ = axis(1, rows, images[2]);
    across_ = axis(0, columns, images[3]);
  }

  Value pool(Prim prim, const Value& pooled, ArrayRef<Size> shape) const {
    return make_node(
        prim, dtype_, shape,
        {pooled, image_of_, down_.positions, down_.weights, across_.positions, across_.weights});
  }

  /// Divides [regions, ...] by the samples in each region's bins.
  Value averaged(const Value& bins) const {
    const Value samples = maximum(down_.samples * across_.samples, 1);
    return bins / broadcast_in_dims(samples, bins.shape(), {0});
  }

 private:
  struct Axis {
    Value samples;  ///< Across a bin of each region, as floats.
    Value positions;
    Value weights;
  };

  Axis axis(int corner, const Size& bins, const Size& pixels) const {
    const Value start = take_at(corners_, 1, corner);
    const Value length = take_at(corners_, 1, corner + 2) - start;
    const Value bin_length = (is_aligned_ ? length : maximum(length, 1)) / number(bins);
    const Value samples =
        ratio_ > 0 ? broadcast_to(number(ratio_), start.shape()) : samples_to_cover(bin_length);
    const Shape shape{start.size(0), bins, most_samples(samples) * 2};
    const auto of_region = [&](const Value& x) { return broadcast_in_dims(x, shape, {0}); };

    const Value sample = cast(shift_right(coordinate(shape, 2), 1), dtype_);
    const Value place = of_region(start) +
                        cast(coordinate(shape, 1), dtype_) * of_region(bin_length) +
                        (sample + 0.5) * of_region(bin_length) / of_region(samples);
    const Value is_used =
        (sample < of_region(samples)) & ~((place < -1) | (place > number(pixels)));
    const Value inside = minimum(maximum(place, 0), number(pixels - 1));
    const Value below = floor(inside);
    const Value is_upper = ne(coordinate(shape, 2) & 1, 0);
    // The bounds also hold for NaN, whose weight then marks the result.
    const Value position =
        minimum(minimum(maximum(cast(below, DType::I64), 0), size_value(pixels)) +
                    cast(is_upper, DType::I64),
                size_value(pixels - 1));
    return {samples, select(is_used, position, -1),
            select(is_upper, inside - below, 1 - (inside - below))};
  }

  // A box that is turned inside out or is not finite has no samples.
  static Value samples_to_cover(const Value& bin_length) {
    constexpr double kMost = std::numeric_limits<int32_t>::max();
    return select((bin_length > 0) & (bin_length < kMost), ceil(bin_length), 0);
  }

  Size most_samples(const Value& samples) const {
    if (ratio_ > 0) return ratio_;
    const Value most = maximum(reduce_all(cast(samples, DType::I64), Combiner::Max), 1);
    return data_dependent_size(most, {1, kUnbounded});
  }

  Value number(const Size& size) const { return cast(size_value(size), dtype_); }

  DType dtype_;
  int64_t ratio_;
  bool is_aligned_;
  Value corners_;
  Value image_of_;
  Axis down_;
  Axis across_;
};

Value channels_last(const Value& x) { return permute(x, {0, 2, 3, 1}); }
Value channels_first(const Value& x) { return permute(x, {0, 3, 1, 2}); }

Value roi_align(const Operand& images, const Operand& rois, double scale, const Size& rows,
                const Size& columns, int64_t ratio, bool is_aligned) {
  require(images.rank() == 4 && images.dtype() == rois.dtype());
  const Sampling sampling(rois, images.shape(), scale, rows, columns, ratio, is_aligned);
  const Value sums = sampling.pool(Prim::PoolRegions, channels_last(images.value()),
                                   {rois.size(0), rows, columns, images.size(1)});
  return channels_first(sampling.averaged(sums));
}
LOWER(roi_align, "torchvision::roi_align");

Value roi_align_backward(const Operand& gradient, const Operand& rois, double scale,
                         const Size& rows, const Size& columns, const Size& batch,
                         const Size& channels, const Size& height, const Size& width, int64_t ratio,
                         bool is_aligned) {
  require(gradient.dtype() == rois.dtype());
  const Sampling sampling(rois, {batch, channels, height, width}, scale, rows, columns, ratio,
                          is_aligned);
  require_equal(gradient.shape(), {rois.size(0), channels, rows, columns});
  return channels_first(sampling.pool(Prim::PoolRegionsGradient,
                                      sampling.averaged(channels_last(gradient.value())),
                                      {batch, height, width, channels}));
}
LOWER(roi_align_backward, "torchvision::_roi_align_backward");

}  // namespace
}  // namespace bellows
