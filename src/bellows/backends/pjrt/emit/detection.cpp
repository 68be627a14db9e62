// The primitives of object detectors. Each is a loop, so that no square of boxes and no array of
// all taps is ever in memory.

#include "bellows/backends/pjrt/emit/primitives.h"
#include "bellows/backends/pjrt/emit/rounding.h"

namespace bellows::pjrt {
namespace {

/// One tap of every bin. Each is [regions, rows, columns].
struct Taps {
  SmallVector<Tensor, 3> places;  ///< The image, the row and the column.
  Tensor weights;
  Tensor is_used;
};

/// What PoolRegions and its gradient share.
class TapLoop {
 public:
  /// `bins` are the regions, rows and columns of the value that has them.
  TapLoop(const OpContext& op, ArrayRef<PaddedDim> bins)
      : op_(op), bins_(bins), shape_(capacities_of(bins)) {}

  /// Passes `initial` through `add` for each tap.
  Tensor run(const Tensor& initial, FunctionRef<Tensor(const Tensor&, const Taps&)> add) const {
    if (op_.tensor(kTapRows).is_empty() || op_.tensor(kTapColumns).is_empty()) return initial;
    const Tensor down = op_.sizes.length(op_.operand(kTapRows).padded_dims[2]);
    const Tensor across = op_.sizes.length(op_.operand(kTapColumns).padded_dims[2]);
    Tensor is_true;
    for (int dim = 0; dim < 3; ++dim) {
      is_true = both(is_true, op_.sizes.within(bins_[dim], shape_, dim));
    }
    const Tensor images = broadcast(resize(op_.tensor(kRegionImages), 0, shape_[0]), shape_, {0});
    const auto body = [&](const Tensor& turn, ArrayRef<Tensor> carried) -> SmallVector<Tensor> {
      const Tensor rows = tap(kTapRows, 1, turn / across);
      const Tensor columns = tap(kTapColumns, 2, turn % across);
      const Tensor zero = op_.function.integer(0);
      return {add(carried[0], {.places = {images, rows, columns},
                               .weights = tap(kRowWeights, 1, turn / across) *
                                          tap(kColumnWeights, 2, turn % across),
                               .is_used = both(is_true, both(zero <= rows, zero <= columns))})};
    };
    return op_.function.repeat(down * across, {initial}, body)[0];
  }

 private:
  Tensor tap(int operand, int dim, const Tensor& index) const {
    const Tensor& all = op_.tensor(operand);
    const Tensor one = reshape(dynamic_slice(all, 2, index, 1), {all.shape[0], all.shape[1]});
    return broadcast(resize(one, {shape_[0], shape_[dim]}), shape_, {0, dim});
  }

  const OpContext& op_;
  ArrayRef<PaddedDim> bins_;
  Lengths shape_;
};

/// Weighs [regions, rows, columns, channels]. Zero where the tap is not used.
Tensor weighed(const Tensor& x, const Taps& taps) {
  const auto over_channels = [&](const Tensor& y) { return broadcast(y, x.shape, {0, 1, 2}); };
  return select(over_channels(taps.is_used), x * over_channels(taps.weights),
                x.function->number(0, x.dtype));
}

}  // namespace

Tensor emit_suppress(const OpContext& op) {
  const int64_t capacity = op.shape[0];
  const Tensor boxes = resize(op.tensor(0), {capacity, 4});
  const auto side = [&](int index) { return reshape(slice(boxes, 1, index, 1), op.shape); };
  const Tensor areas = stored((side(2) - side(0)) * (side(3) - side(1)));
  const Tensor zero = op.function.number(0, boxes.dtype);
  const auto body = [&](const Tensor& turn, ArrayRef<Tensor> carried) -> SmallVector<Tensor> {
    const auto own = [&](const Tensor& x) { return reshape(dynamic_slice(x, 0, turn, 1), {}); };
    const auto shared_length = [&](const Tensor& starts, const Tensor& ends) {
      return maximum(zero, minimum(own(ends), ends) - maximum(own(starts), starts));
    };
    const Tensor shared = pinned(shared_length(side(0), side(2)) * shared_length(side(1), side(3)));
    const Tensor overlaps = op.tensor(1) < shared / (own(areas) + areas - shared);
    const Tensor is_dropped =
        both(own(carried[0]), both(overlaps, turn < op.function.iota(op.shape)));
    return {select(is_dropped, op.zero(), carried[0])};
  };
  const Tensor all = broadcast(op.function.integer(1, DType::Bool), op.shape);
  return op.function.repeat(op.sizes.length(op.padded_dims[0]), {all}, body)[0];
}

Tensor emit_pool_regions(const OpContext& op) {
  const TapLoop loop(op, ArrayRef<PaddedDim>(op.padded_dims).drop_back());
  return loop.run(broadcast(op.zero(), op.shape), [&](const Tensor& total, const Taps& taps) {
    return total + weighed(gather(op.tensor(kPooled), {0, 1, 2}, taps.places), taps);
  });
}

Tensor emit_pool_regions_gradient(const OpContext& op) {
  const TapLoop loop(op, ArrayRef<PaddedDim>(op.operand(kPooled).padded_dims).drop_back());
  return loop.run(broadcast(op.zero(), op.shape), [&](const Tensor& total, const Taps& taps) {
    return scatter(total, weighed(op.tensor(kPooled), taps), {0, 1, 2}, taps.places, Combiner::Sum);
  });
}

}  // namespace bellows::pjrt
