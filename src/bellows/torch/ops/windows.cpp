#include "bellows/torch/ops/windows.h"

#include <algorithm>

namespace bellows {
namespace {

int64_t setting(const Ints& values, int dim, int spatial_rank, int64_t least) {
  require(values.size() == 1 || count_of(values) == spatial_rank);
  const int64_t value = values[values.size() == 1 ? 0 : dim];
  require(value >= least && value <= std::numeric_limits<int>::max());
  return value;
}

Windows windows_from(const Value& first, const Value& sizes, const Size& taps, int64_t dilation) {
  const Value tap = minimum(iota(taps), aligned_at(sizes - 1, 0, 2));
  return {first, sizes, aligned_at(first, 0, 2) + tap * size_value(dilation)};
}

void visit_taps(const Value& x, ArrayRef<Sliding> windows, const Size& distance,
                FunctionRef<void(const Value&, const Size&)> visit) {
  if (windows.empty()) {
    visit(x, distance);
    return;
  }
  const Sliding& sliding = windows.front();
  for (int64_t tap = 0; tap < sliding.size; ++tap) {
    const int64_t start = tap * sliding.dilation;
    visit_taps(slice(x, x.rank() - count_of(windows), start, sliding.count,
                     static_cast<int>(sliding.stride)),
               windows.drop_front(), distance * sliding.length + start, visit);
  }
}

}  // namespace

Value Windows::is_distinct() const { return iota(positions.size(1)) < aligned_at(sizes, 0, 2); }

void require_image(const Operand& x, int spatial_rank, bool is_adaptive) {
  require(is_float(x.dtype()) && (x.rank() == spatial_rank + 1 || x.rank() == spatial_rank + 2));
  for (int d = is_adaptive ? 1 : x.rank() - spatial_rank - 1; d < x.rank(); ++d) {
    require_size(is_less(0, x.size(d)), ErrorKind::Runtime,
                 "Expected input to have non-zero size for non-batch dimensions, but dimension {} "
                 "is empty",
                 {d});
  }
}

Layout image_layout(const Operand& x, int spatial_rank) {
  return x.rank() == spatial_rank + 2 ? layout_of(suggested_format(x), x.rank()) : Layout();
}

SmallVector<Sliding, 3> sliding_windows(const Operand& x, int spatial_rank, const Ints& sizes,
                                        const Ints& strides, const Ints& paddings,
                                        const Ints& dilations, bool ceil_mode) {
  require_image(x, spatial_rank);
  SmallVector<Sliding, 3> windows;
  for (int d = 0; d < spatial_rank; ++d) {
    const int64_t size = setting(sizes, d, spatial_rank, 1);
    const int64_t stride = strides.empty() ? size : setting(strides, d, spatial_rank, 1);
    const int64_t padding = setting(paddings, d, spatial_rank, 0);
    const int64_t dilation = setting(dilations, d, spatial_rank, 1);
    const Size& length = x.size(x.rank() - spatial_rank + d);
    // With a longer dilation, a window could step over the whole input.
    require(padding <= size / 2 &&
            (padding == 0 || dilation == 1 || force_condition(is_at_most(dilation, length))));
    const Size room = length + 2 * padding - (dilation * (size - 1) + 1);
    Size count = floor_div(room + (ceil_mode ? stride - 1 : 0), stride) + 1;
    if (ceil_mode) {
      count = count - is_at_most(length + padding, (count - 1) * stride);
    }
    require_size(is_less(0, count), ErrorKind::Runtime,
                 "Given input size: ({}). Calculated output size: ({}). Output size is too small",
                 {length, count});
    windows.push_back({size, stride, padding, dilation, ceil_mode, length, count});
  }
  return windows;
}

Windows listed(const Sliding& sliding) {
  const Value dilation = size_value(sliding.dilation);
  const Value start =
      iota(sliding.count) * size_value(sliding.stride) - size_value(sliding.padding);
  const Value skipped = (maximum(-start, 0) + dilation - 1) / dilation;
  const Value reached = (size_value(sliding.length - 1) - start) / dilation + 1;
  return windows_from(start + skipped * dilation,
                      minimum(reached, size_value(sliding.size)) - skipped, sliding.size,
                      sliding.dilation);
}

Windows adaptive_windows(const Size& length, const Size& count) {
  require(surely(is_less(0, count)));
  const Value scaled = iota(count) * size_value(length);
  const Value first = scaled / size_value(count);
  const Value end = (scaled + size_value(length + count - 1)) / size_value(count);
  const Size taps = floor_div(length + count - 1, count) + is_less(0, mod(length, count));
  return windows_from(first, end - first, taps, 1);
}

bool has_few_taps(ArrayRef<Sliding> windows) {
  constexpr int64_t kMostTaps = 9;
  int64_t taps = 1;
  for (const Sliding& sliding : windows) {
    taps = std::min(taps * sliding.size, kMostTaps + 1);
  }
  return taps <= kMostTaps;
}

void for_each_tap(const Value& x, ArrayRef<Sliding> windows, const Value& fill,
                  FunctionRef<void(const Value&, const Size&)> visit) {
  Value image = x;
  int dim = x.rank() - count_of(windows);
  for (const Sliding& sliding : windows) {
    const int64_t overhang = sliding.ceil_mode ? sliding.stride - 1 : 0;
    image = padded(image, dim++, sliding.padding, sliding.padding + overhang, fill);
  }
  visit_taps(image, windows, 0, visit);
}

Value over_tiles(const Value& pooled, ArrayRef<Sliding> windows) {
  const int leading = pooled.rank() - count_of(windows);
  Shape shape(ArrayRef<Size>(pooled.shape()).take_front(leading));
  Dims follows = dims_between(0, leading);
  SmallVector<Value, 3> tiles;
  for (const Sliding& sliding : windows) {
    const Value tile =
        minimum(iota(sliding.length) / size_value(sliding.size), size_value(sliding.count - 1));
    tiles.push_back(aligned_at(tile, count_of(shape), pooled.rank()));
    shape.push_back(sliding.length);
    follows.push_back(-1);
  }
  return gather(pooled, follows, tiles, shape);
}

ArrayRef<Size> spatial_shape(const Operand& x, int spatial_rank) {
  return ArrayRef<Size>(x.shape()).take_back(spatial_rank);
}

WindowList all_listed(ArrayRef<Sliding> windows) {
  WindowList list;
  for (const Sliding& sliding : windows) {
    list.push_back(listed(sliding));
  }
  return list;
}

WindowList all_adaptive(const Operand& x, int spatial_rank, ArrayRef<Size> counts) {
  require_image(x, spatial_rank, /*is_adaptive=*/true);
  require(count_of(counts) == spatial_rank);
  WindowList list;
  for (int d = 0; d < spatial_rank; ++d) {
    list.push_back(adaptive_windows(spatial_shape(x, spatial_rank)[d], counts[d]));
  }
  return list;
}

Layout pooled_layout(const Operand& x, int spatial_rank) {
  return spatial_rank == 3 ? Layout() : image_layout(x, spatial_rank);
}

bool all_tile(ArrayRef<Sliding> windows) { return std::ranges::all_of(windows, &Sliding::tiles); }

void require_pooled_shape(const Operand& pooled, const Operand& x, ArrayRef<Sliding> windows) {
  Shape shape(ArrayRef<Size>(x.shape()).drop_back(windows.size()));
  for (const Sliding& sliding : windows) {
    shape.push_back(sliding.count);
  }
  require_equal(pooled.shape(), shape);
}

}  // namespace bellows
