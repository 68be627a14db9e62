#include "bellows/backends/cpu/plan/routine_splits.h"

namespace bellows::cpu {
namespace {

// A larger gradient is shared out by its own rows, and needs no private copies.
constexpr int64_t kMaxAccumulatedElements = 1 << 20;
// A larger weight would fill a pipeline's allowance for packed weights alone.
constexpr int64_t kMaxPackedElements = 4 << 20;
// A computed weight from this size on costs more to store than its few rows cost to multiply.
constexpr int64_t kLeastStreamedElements = 1 << 17;
constexpr int64_t kMaxRowsForStreaming = 64;
constexpr double kCyclesPerMultiplyAdd = 1.0 / 16;

}  // namespace

void split_product(Launch& launch, StoredValues& values) {
  Extents& extents = values.extents();
  const View& left = launch.views[0];
  const View& right = launch.views[1];
  const Extent inner = left.shape.back();
  launch.iterations = extents.mul(extents.product(launch.shape), inner);
  launch.cost = kCyclesPerMultiplyAdd;
  const auto elements = [&](Extent a, Extent b) { return extents.hint(extents.mul(a, b)); };
  const auto by_dim = [&](const View& view, int dim) {
    return values.spans(view.buffer, view.shape[dim], view.strides[dim]);
  };
  const bool is_batched = launch.shape.size() == 3;
  const bool is_row_major = extents.hint(left.strides[0]) > extents.hint(left.strides[1]);
  if (!is_batched && !is_row_major && left.strides[1] != kOne &&
      elements(launch.shape[0], launch.shape[1]) <= kMaxAccumulatedElements && by_dim(left, 1) &&
      by_dim(right, 0)) {
    launch.split = Split::Accumulate;
    launch.rows = inner;
    launch.reads[0].by_rows = launch.reads[1].by_rows = true;
  } else if (!is_batched && values.buffers[right.buffer].input < 0 &&
             extents.hint(launch.shape[0]) <= kMaxRowsForStreaming &&
             elements(inner, launch.shape[1]) >= kLeastStreamedElements && by_dim(right, 1)) {
    launch.split = Split::Rows;
    launch.splits_columns = true;
    launch.rows = launch.shape[1];
    launch.reads[1].by_rows = true;
  } else if (is_batched || elements(inner, launch.shape[1]) <=
                               (is_row_major ? kMaxPackedElements : kMaxAccumulatedElements)) {
    launch.split = Split::Rows;
    launch.rows = launch.shape[0];
    launch.reads[0].by_rows = by_dim(left, 0);
    launch.reads[1].by_rows = is_batched && by_dim(right, 0);
    launch.writes[0].by_rows = true;
  }
}

void split_sort(Launch& launch, StoredValues& values) {
  Extents& extents = values.extents();
  const View& keys = launch.views[0];
  launch.split = Split::Rows;
  launch.rows = extents.product(ArrayRef<Extent>(launch.shape).drop_back());
  launch.iterations = extents.product(keys.shape);
  launch.cost = 10;
  launch.reads[0].by_rows = values.spans(keys.buffer, launch.rows, keys.shape.back());
  launch.writes[0].by_rows = true;
}

}  // namespace bellows::cpu
