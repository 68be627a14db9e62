#include "bellows/torch/lowering/rules.h"

// Operators that trade elements between the channels and the pixels of an image.

namespace bellows {
namespace {

/// Splits the last dimensions into `parts`, reorders those, and joins them as `joined`.
Result regrouped(const Operand& x, int replaced, ArrayRef<Size> parts, ArrayRef<int> order,
                 ArrayRef<Size> joined) {
  const int leading = x.rank() - replaced;
  const auto after_leading = [&](ArrayRef<Size> sizes) {
    Shape shape(ArrayRef<Size>(x.shape()).take_front(leading));
    shape.append(sizes.begin(), sizes.end());
    return shape;
  };
  Dims whole_order = dims_between(0, leading);
  for (const int dim : order) {
    whole_order.push_back(leading + dim);
  }
  const Value moved = permute(reshape(x.value(), after_leading(parts)), whole_order);
  return {reshape(moved, after_leading(joined)), layout_of(suggested_format(x), x.rank())};
}

Size share_of(const Size& size, const Size& divisor) {
  require(surely(is_less(0, divisor)) && surely_equal(mod(size, divisor), 0));
  return floor_div(size, divisor);
}

void require_plain_image(const Operand& x, int64_t factor) {
  require(x.rank() >= 3 && factor > 0 && factor <= INT32_MAX);
  require(suggested_format(x) != MemoryFormat::ChannelsLast3d);
}

Result pixel_shuffle(const Operand& x, int64_t factor) {
  require_plain_image(x, factor);
  const ArrayRef<Size> image = ArrayRef<Size>(x.shape()).take_back(3);
  const Size channels = share_of(image[0], factor * factor);
  return regrouped(x, 3, {channels, factor, factor, image[1], image[2]}, {0, 3, 1, 4, 2},
                   {channels, image[1] * factor, image[2] * factor});
}
LOWER(pixel_shuffle, "pixel_shuffle");

Result pixel_unshuffle(const Operand& x, int64_t factor) {
  require_plain_image(x, factor);
  const ArrayRef<Size> image = ArrayRef<Size>(x.shape()).take_back(3);
  const Size height = share_of(image[1], factor);
  const Size width = share_of(image[2], factor);
  return regrouped(x, 3, {image[0], height, factor, width, factor}, {0, 2, 4, 1, 3},
                   {image[0] * factor * factor, height, width});
}
LOWER(pixel_unshuffle, "pixel_unshuffle");

Result channel_shuffle(const Operand& x, const Size& groups) {
  require(x.rank() >= 3);
  const ArrayRef<Size> sample = ArrayRef<Size>(x.shape()).drop_front();
  Shape parts = {groups, share_of(sample[0], groups)};
  parts.append(sample.begin() + 1, sample.end());
  Dims order = dims_between(0, count_of(parts));
  std::swap(order[0], order[1]);
  return regrouped(x, count_of(sample), parts, order, sample);
}
LOWER(channel_shuffle, "channel_shuffle");

}  // namespace
}  // namespace bellows
