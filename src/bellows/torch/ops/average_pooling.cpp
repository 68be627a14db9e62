// Average pooling, with fixed and adaptive windows.

#include <utility>

#include "bellows/torch/ops/reduction.h"
#include "bellows/torch/ops/windows.h"

namespace bellows {
namespace {

// Sums separate, so these two take one dimension at a time.
Value sum_windows(Value x, const WindowList& windows) {
  int dim = x.rank() - count_of(windows);
  for (const Windows& along : windows) {
    const Value taps = take_slices(x, dim, along.positions);
    x = reduce(select(aligned_at(along.is_distinct(), dim, taps.rank()), taps, 0), Combiner::Sum,
               {dim + 1});
    ++dim;
  }
  return x;
}

Value spread_over_windows(Value pooled, const WindowList& windows, ArrayRef<Size> shape) {
  int dim = pooled.rank();
  for (auto along = windows.rbegin(); along != windows.rend(); ++along) {
    --dim;
    const Value base = zeros(with_size(pooled.shape(), dim, shape[dim]), pooled.dtype());
    const Value taps = select(aligned_at(along->is_distinct(), dim, pooled.rank() + 1),
                              unsqueeze(pooled, dim + 1), 0);
    pooled = slices_at(base.shape(), dim, along->positions).write(base, taps, Combiner::Sum);
  }
  return pooled;
}

Value spread_over_tiles(const Value& pooled, ArrayRef<Sliding> windows) {
  Value spread = over_tiles(pooled, windows);
  int dim = pooled.rank() - count_of(windows);
  for (const Sliding& sliding : windows) {
    const Value is_covered = iota(sliding.length) < size_value(sliding.count * sliding.size);
    spread = select(aligned_at(is_covered, dim++, pooled.rank()), spread, 0);
  }
  return spread;
}

Value outer_product(const Value& outer, const Value& inner) {
  return outer ? aligned_at(outer, 0, outer.rank() + 1) * inner : inner;
}

Value window_volumes(const WindowList& windows, DType dtype) {
  Value volumes;
  for (const Windows& along : windows) {
    volumes = outer_product(volumes, cast(along.sizes, dtype));
  }
  return volumes;
}

Value divisors(ArrayRef<Sliding> windows, bool count_padding, std::optional<int64_t> divisor,
               DType dtype) {
  if (divisor) {
    require(*divisor != 0);
    return size_as(*divisor, dtype);
  }
  Size volume = 1;
  bool is_uniform = true;
  for (const Sliding& sliding : windows) {
    volume = volume * sliding.size;
    is_uniform = is_uniform && !sliding.ceil_mode && (count_padding || sliding.padding == 0);
  }
  if (is_uniform) {
    return size_as(volume, dtype);
  }
  SmallVector<Sliding, 3> counted(windows);
  for (Sliding& sliding : counted) {
    if (count_padding) {
      sliding.length = sliding.length + 2 * std::exchange(sliding.padding, 0);
    }
  }
  return window_volumes(all_listed(counted), dtype);
}

// In three dimensions eager refuses narrow floats, and an input smaller than the window.
SmallVector<Sliding, 3> averaging_windows(const Operand& x, int spatial_rank, const Ints& sizes,
                                          const Ints& strides, const Ints& paddings,
                                          bool ceil_mode) {
  auto windows = sliding_windows(x, spatial_rank, sizes, strides, paddings, {1}, ceil_mode);
  if (spatial_rank == 3) {
    require(!is_narrow_float(x.dtype()));
    for (const Sliding& sliding : windows) {
      require_size(is_at_most(sliding.size, sliding.length), ErrorKind::Runtime,
                   "input image ({}) smaller than kernel size ({})",
                   {sliding.length, sliding.size});
    }
  }
  return windows;
}

template <int SpatialRank>
Result avg_pool(const Operand& x, const Ints& sizes, const Ints& strides, const Ints& paddings,
                bool ceil_mode, bool count_padding, std::optional<int64_t> divisor) {
  const auto windows = averaging_windows(x, SpatialRank, sizes, strides, paddings, ceil_mode);
  const Value image = widened(x.value());
  Value sum;
  if (has_few_taps(windows)) {
    for_each_tap(image, windows, like(0, image),
                 [&](const Value& tap, const Size& /*distance*/) { sum = sum ? sum + tap : tap; });
  } else {
    sum = sum_windows(image, all_listed(windows));
  }
  return {cast(sum / divisors(windows, count_padding, divisor, sum.dtype()), x.dtype()),
          pooled_layout(x, SpatialRank)};
}
LOWER(avg_pool<2>, "avg_pool2d");
LOWER(avg_pool<3>, "avg_pool3d");

template <int SpatialRank>
Result avg_pool_backward(const Operand& gradient, const Operand& x, const Ints& sizes,
                         const Ints& strides, const Ints& paddings, bool ceil_mode,
                         bool count_padding, std::optional<int64_t> divisor) {
  const auto windows = averaging_windows(x, SpatialRank, sizes, strides, paddings, ceil_mode);
  require(gradient.dtype() == x.dtype());
  require_pooled_shape(gradient, x, windows);
  Value shares = widened(gradient.value());
  shares = shares / divisors(windows, count_padding, divisor, shares.dtype());
  const Value result = all_tile(windows)
                           ? spread_over_tiles(shares, windows)
                           : spread_over_windows(shares, all_listed(windows), x.shape());
  return {cast(result, x.dtype()), pooled_layout(x, SpatialRank)};
}
LOWER(avg_pool_backward<2>, "avg_pool2d_backward");
LOWER(avg_pool_backward<3>, "avg_pool3d_backward");

template <int SpatialRank>
Result adaptive_avg_pool(const Operand& x, const Shape& counts) {
  const WindowList windows = all_adaptive(x, SpatialRank, counts);
  const Value sum = sum_windows(widened(x.value()), windows);
  return {cast(sum / window_volumes(windows, sum.dtype()), x.dtype()),
          pooled_layout(x, SpatialRank)};
}
LOWER(adaptive_avg_pool<2>, "_adaptive_avg_pool2d");
LOWER(adaptive_avg_pool<3>, "_adaptive_avg_pool3d");

template <int SpatialRank>
Result adaptive_avg_pool_backward(const Operand& gradient, const Operand& x) {
  require(gradient.dtype() == x.dtype() && gradient.rank() == x.rank() && x.rank() > SpatialRank);
  require_image(gradient, SpatialRank, /*is_adaptive=*/true);
  const WindowList windows = all_adaptive(x, SpatialRank, spatial_shape(gradient, SpatialRank));
  require_equal(ArrayRef<Size>(gradient.shape()).drop_back(SpatialRank),
                ArrayRef<Size>(x.shape()).drop_back(SpatialRank));
  const Value pooled = widened(gradient.value());
  const Value shares = pooled / window_volumes(windows, pooled.dtype());
  return {cast(spread_over_windows(shares, windows, x.shape()), x.dtype()),
          pooled_layout(x, SpatialRank)};
}
LOWER(adaptive_avg_pool_backward<2>, "_adaptive_avg_pool2d_backward");
LOWER(adaptive_avg_pool_backward<3>, "_adaptive_avg_pool3d_backward");

}  // namespace
}  // namespace bellows
