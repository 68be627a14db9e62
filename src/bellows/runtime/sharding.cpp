#include "bellows/runtime/sharding.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "bellows/ir/graph/builder.h"

namespace bellows {
namespace {

int tile_count(ArrayRef<int> tiles) {
  return std::accumulate(tiles.begin(), tiles.end(), 1, std::multiplies());
}

bool lies_only_on_host(const Value& value) {
  return value->is_computed() && !value->is_given() && !resident(value->buffer).device;
}

}  // namespace

Sharding make_sharding(ArrayRef<int> tiles, ArrayRef<int> devices) {
  const int count = tile_count(tiles);
  if (count == 1) return {};
  ensure(count > 0 && count_of(devices) % count == 0, "tiles do not divide the devices");
  Sharding sharding{Dims(tiles), Dims(devices)};
  const int copies = count_of(devices) / count;
  for (auto* tile = sharding.devices.begin(); tile != sharding.devices.end(); tile += copies) {
    std::sort(tile, tile + copies);
  }
  return sharding;
}

Sharding permuted(const Sharding& sharding, ArrayRef<int> order) {
  if (sharding.is_replicated()) return {};
  const ArrayRef<int> tiles = sharding.tiles;
  const int count = tile_count(tiles);
  const auto copies = sharding.devices.size() / count;
  Sharding result;
  for (const int dim : order) result.tiles.push_back(tiles[dim]);
  for (int tile = 0; tile < count; ++tile) {
    size_t source = 0;
    int rest = tile;
    for (const int dim : llvm::reverse(order)) {
      source += static_cast<size_t>(rest % tiles[dim]) * tile_count(tiles.drop_front(dim + 1));
      rest /= tiles[dim];
    }
    llvm::append_range(result.devices,
                       ArrayRef<int>(sharding.devices).slice(source * copies, copies));
  }
  return result;
}

Value shard(const Value& value, const Sharding& sharding) {
  if (value.rank() == 0) return value;
  if (value->prim != Prim::Shard) {
    return make_node(Prim::Shard, value.dtype(), value.shape(), {value}, sharding);
  }
  return value->attrs == Attrs(sharding) ? value : shard(value->operands[0], sharding);
}

void mark_cell(Cell& cell, Value contents, ShardingMark mark) {
  // A mark on the buffer itself lets the elements go straight to their devices. It would also
  // reach any other storage that has them, and a replay would not repeat it.
  const bool marks_buffer = contents->is_computed() && !contents->is_given() &&
                            (contents->holders <= 1 || !resident(contents->buffer).wanted_sharding);
  if (contents.shape() != mark.shape && marks_buffer && lies_only_on_host(contents)) {
    contents = input(mark.dtype, mark.shape, contents->buffer.share());
  }
  if (contents.shape() != mark.shape || !marks_buffer) {
    contents = shard(reshape(contents, mark.shape), mark.sharding);
  }
  cell.sharding_mark = std::make_shared<const ShardingMark>(std::move(mark));
  cell.write(std::move(contents));
}

Value with_mark(Value value, const std::shared_ptr<const ShardingMark>& mark) {
  if (value.dtype() != mark->dtype || value->error || value->is_given()) return value;
  if (value->is_pending()) {
    const bool has_same_count = value.numel() == product(mark->shape);
    return has_same_count ? shard(reshape(value, mark->shape), mark->sharding) : value;
  }
  if (value.shape() == mark->shape) {
    resident(value->buffer).wanted_sharding = {mark, &mark->sharding};
  }
  return value;
}

}  // namespace bellows
