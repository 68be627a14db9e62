#pragma once

#include <memory>
#include <vector>

#include "bellows/runtime/buffer.h"
#include "bellows/runtime/cell.h"

// Values that are spread over the devices of one process. The runtime only passes on what the user
// has asked for. The back end's compiler divides the work, and chooses for all other values.

namespace bellows {

/// The sharding that a storage was given, for its elements in this dtype and shape.
struct ShardingMark {
  Sharding sharding;
  DType dtype;
  Shape shape;
};

/// `devices` lists them tile by tile, as in Sharding, but in any order within a tile.
Sharding make_sharding(ArrayRef<int> tiles, ArrayRef<int> devices);

/// The same tiles, for a value whose dimension i is dimension order[i] of this one's.
Sharding permuted(const Sharding& sharding, ArrayRef<int> order);

/// Records that a value is to have this sharding.
Value shard(const Value& value, const Sharding& sharding);

/// Gives a cell a mark, and `contents` as the mark describes them.
void mark_cell(Cell& cell, Value contents, ShardingMark mark);

/// What a marked cell holds when `value` is written to it. A computed value stays computed.
Value with_mark(Value value, const std::shared_ptr<const ShardingMark>& mark);

/// What one device holds of a value.
struct DeviceShard {
  /// Dense, with any padding.
  Memory elements;
  SmallVector<int64_t, 6> shape;
  /// Where its first element lies in the value.
  SmallVector<int64_t, 6> start;
};

/// A second base of a back end that may have several devices.
class ShardSource {
 public:
  virtual ~ShardSource() = default;
  virtual int device_count() = 0;
  /// The sharding that a buffer has, or will get when it is first used.
  virtual Sharding sharding_of(const ResidentBuffer& buffer, DType dtype,
                               ArrayRef<int64_t> shape) = 0;
  /// Puts a buffer on the devices if it is not there, and copies what each of them holds.
  virtual std::vector<DeviceShard> read_shards(ResidentBuffer& buffer, DType dtype,
                                               ArrayRef<int64_t> shape) = 0;
};

}  // namespace bellows
