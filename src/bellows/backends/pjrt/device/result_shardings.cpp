#include "bellows/backends/pjrt/device/result_shardings.h"

#include <numeric>

#include "bellows/backends/pjrt/device/protobuf.h"
#include "bellows/runtime/sharding.h"

namespace bellows::pjrt {
namespace {

// Field numbers of xla/xla.proto, xla/service/hlo.proto and xla/xla_data.proto.
constexpr int kHloModule = 1;
constexpr int kOutputSharding = 12;
enum OpShardingField : uint8_t {
  kType = 1,
  kTileCounts = 3,
  kTileDevices = 4,
  kTupleShardings = 5,
  kReplicatesOnLastDim = 6,
  kLastDimTypes = 8,
  kIotaShape = 9,
  kIotaOrder = 10,
};
enum OpShardingType : uint8_t { kReplicated = 0, kTuple = 2, kTiled = 3 };

// XLA's short form for a regular list: 0, 1, 2, ... in some shape, transposed.
Dims listed_devices(const Message& sharding) {
  const std::vector<int> shape = sharding.integers(kIotaShape);
  if (shape.empty()) return Dims(ArrayRef<int>(sharding.integers(kTileDevices)));
  Sharding iota{Dims(ArrayRef<int>(shape)), {}};
  iota.devices.resize(std::accumulate(shape.begin(), shape.end(), 1, std::multiplies()));
  std::iota(iota.devices.begin(), iota.devices.end(), 0);
  return permuted(iota, sharding.integers(kIotaOrder)).devices;
}

Sharding to_sharding(const Message& sharding) {
  const int type = sharding.integer(kType);
  if (type == kReplicated) return {};
  ensure(type == kTiled && sharding.integers(kLastDimTypes).empty(),
         "XLA chose an unknown kind of sharding");
  std::vector<int> tiles = sharding.integers(kTileCounts);
  if (sharding.integer(kReplicatesOnLastDim) != 0) tiles.pop_back();
  return make_sharding(tiles, listed_devices(sharding));
}

}  // namespace

std::vector<Sharding> read_result_shardings(std::string_view optimized_program, int result_count) {
  const std::vector<Message> given =
      Message(optimized_program).message(kHloModule).messages(kOutputSharding);
  ensure(given.size() == 1, "the PJRT plugin does not say how it has spread a graph's results");
  const Message& output = given[0];
  if (output.integer(kType) != kTuple) {
    std::vector<Sharding> alike(result_count, to_sharding(output));
    return alike;
  }
  std::vector<Sharding> shardings;
  for (const Message& each : output.messages(kTupleShardings)) {
    shardings.push_back(to_sharding(each));
  }
  ensure(result_count == 0 || count_of(shardings) == result_count,
         "XLA gave another number of results");
  return shardings;
}

}  // namespace bellows::pjrt
