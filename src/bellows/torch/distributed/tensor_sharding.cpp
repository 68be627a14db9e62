#include "bellows/torch/distributed/tensor_sharding.h"

#include <algorithm>
#include <numeric>

#include "bellows/ir/graph/builder.h"
#include "bellows/runtime/execution/execute.h"
#include "bellows/runtime/recording/dynamic_sizes.h"
#include "bellows/runtime/recording/strided.h"
#include "bellows/runtime/runtime.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/storage.h"
#include "bellows/torch/tensor/tensor.h"

namespace bellows {
namespace {

ShardSource& shard_source() {
  auto* source = dynamic_cast<ShardSource*>(runtime().backend.get());
  if (source == nullptr) fail(ErrorKind::Runtime, "this back end has only one device");
  return *source;
}

DType sharded_dtype(const c10::TensorImpl& tensor) {
  const c10::ScalarType type = tensor.dtype().toScalarType();
  const auto dtype = to_dtype(type);
  if (!dtype) fail(ErrorKind::Unsupported, "a tensor of ", type, " cannot be sharded");
  return *dtype;
}

/// A tensor that is all of its storage, with its dimensions as they lie in memory.
struct Whole {
  Dims order;
  Shape shape;
};

std::optional<Whole> as_whole(const c10::TensorImpl& tensor) {
  const Geometry geometry = geometry_of(tensor);
  auto order = whole_order(
      geometry, floor_div(bytes_of(storage_of(tensor)), static_cast<int64_t>(tensor.itemsize())));
  if (!order) return std::nullopt;
  if (order->empty()) {
    order->resize(geometry.rank());
    std::iota(order->begin(), order->end(), 0);
  }
  Shape shape;
  for (const int dim : *order) shape.push_back(geometry.sizes[dim]);
  return Whole{std::move(*order), std::move(shape)};
}

Dims inverse_of(ArrayRef<int> order) {
  Dims inverse(order.size());
  for (int i = 0; i < count_of(order); ++i) inverse[order[i]] = i;
  return inverse;
}

SmallVector<int64_t, 6> lengths_of(const Value& computed) {
  SmallVector<int64_t, 6> lengths;
  for (const Size& size : computed.shape()) lengths.push_back(force(size));
  return lengths;
}

}  // namespace

bool mark_sharding(const c10::TensorImpl& tensor, const Sharding& sharding) {
  const auto rank = static_cast<int>(tensor.dim());
  const bool fits_devices =
      sharding.is_replicated() || count_of(sharding.devices) == shard_source().device_count();
  ensure(fits_devices && sharding.fits_rank(rank), "a sharding does not fit its tensor");
  const DType dtype = sharded_dtype(tensor);
  Cell& cell = cell_of(storage_of(tensor));
  const bool is_first = !cell.sharding_mark;
  if (auto whole = as_whole(tensor)) {
    mark_cell(cell, contents_of(storage_of(tensor), dtype),
              {permuted(sharding, whole->order), dtype, std::move(whole->shape)});
    return is_first;
  }
  // What an expanded tensor repeats is stored once, so there is nothing to divide.
  const Geometry geometry = geometry_of(tensor);
  if (!llvm::is_contained(geometry.strides, Size(0))) {
    cell.write(written(tensor, shard(read(tensor), sharding)));
  }
  return false;
}

void clear_sharding(const c10::TensorImpl& tensor) {
  if (!sharding_of(tensor)) return;
  mark_sharding(tensor, {});
  cell_of(storage_of(tensor)).sharding_mark.reset();
}

std::optional<Sharding> sharding_of(const c10::TensorImpl& tensor) {
  const auto whole = as_whole(tensor);
  if (!whole) return std::nullopt;
  const Cell& cell = untraced_cell_of(storage_of(tensor));
  if (const auto& mark = cell.sharding_mark) {
    if (mark->shape != whole->shape) return std::nullopt;
    return permuted(mark->sharding, inverse_of(whole->order));
  }
  const Value& value = cell.value();
  if (!value || !value->is_computed() || !value->buffer || value.shape() != whole->shape) {
    return std::nullopt;
  }
  const Sharding chosen =
      shard_source().sharding_of(resident(value->buffer), value.dtype(), lengths_of(value));
  if (chosen.is_replicated()) return std::nullopt;
  return permuted(chosen, inverse_of(whole->order));
}

std::vector<DeviceShard> read_shards(const c10::TensorImpl& tensor) {
  const Value value = read(tensor);
  compute({value}, "a tensor's shards were read");
  return shard_source().read_shards(resident(value->buffer), value.dtype(), lengths_of(value));
}

}  // namespace bellows
