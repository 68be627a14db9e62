#include "bellows/backends/pjrt/device/device_array.h"

#include <algorithm>
#include <cstring>

#include "bellows/backends/pjrt/emit/hlo.h"
#include "bellows/backends/pjrt/emit/module.h"
#include "bellows/support/error.h"

namespace bellows::pjrt {
namespace {

// Copies the corner `shape` of one dense array into the corner of another.
void copy_corner(const char* from, ArrayRef<int64_t> from_shape, char* to,
                 ArrayRef<int64_t> to_shape, ArrayRef<int64_t> shape, int element_bytes) {
  if (element_count(shape) == 0) return;
  const int64_t from_stride = element_count(from_shape.drop_front()) * element_bytes;
  const int64_t to_stride = element_count(to_shape.drop_front()) * element_bytes;
  if (from_shape.drop_front() == shape.drop_front() && from_stride == to_stride) {
    std::memcpy(to, from, shape[0] * to_stride);
    return;
  }
  for (int64_t i = 0; i < shape[0]; ++i) {
    copy_corner(from + i * from_stride, from_shape.drop_front(), to + i * to_stride,
                to_shape.drop_front(), shape.drop_front(), element_bytes);
  }
}

void ensure_fits(const Lengths& shape, const Lengths& capacities) {
  const bool fits = std::ranges::equal(shape, capacities, [](int64_t length, int64_t capacity) {
    return 0 <= length && length <= capacity;
  });
  if (!fits) ensure(false, "shape [", joined(shape), "] exceeds [", joined(capacities), "]");
}

/// The part of a padded array that one device holds. All tiles have one shape, so where they do not
/// divide a capacity, the last ones reach past it.
struct Tile {
  Tile(const Lengths& capacities, const Sharding& sharding, int device)
      : shape(capacities), start(capacities.size(), 0) {
    if (sharding.is_replicated()) {
      is_first_copy = device == 0;
      return;
    }
    const Lengths counts(sharding.tiles.begin(), sharding.tiles.end());
    const int64_t copies = count_of(sharding.devices) / element_count(counts);
    const int64_t position = std::ranges::find(sharding.devices, device) - sharding.devices.begin();
    is_first_copy = position % copies == 0;
    int64_t rest = position / copies;
    for (int dim = count_of(counts) - 1; dim >= 0; --dim) {
      shape[dim] = (capacities[dim] + counts[dim] - 1) / counts[dim];
      start[dim] = rest % counts[dim] * shape[dim];
      rest /= counts[dim];
    }
  }

  /// The corner of the tile that holds elements of an array of `true_shape`.
  Lengths filled(const Lengths& true_shape) const {
    Lengths lengths;
    for (int dim = 0; dim < count_of(shape); ++dim) {
      lengths.push_back(std::clamp<int64_t>(true_shape[dim] - start[dim], 0, shape[dim]));
    }
    return lengths;
  }

  /// Where that corner starts in the dense array, counted in elements.
  int64_t offset_in(const Lengths& true_shape) const {
    if (element_count(filled(true_shape)) == 0) return 0;
    int64_t offset = 0;
    for (int dim = 0; dim < count_of(shape); ++dim) offset = offset * true_shape[dim] + start[dim];
    return offset;
  }

  Lengths shape;
  Lengths start;
  bool is_first_copy;
};

Memory padded_tile(const Memory& elements, DType dtype, const Lengths& shape, const Tile& tile) {
  const int64_t bytes = element_count(tile.shape) * byte_size(dtype);
  Memory padded = allocate(bytes);
  const Lengths filled = tile.filled(shape);
  if (filled != tile.shape) {
    std::memset(padded.get(), static_cast<uint8_t>(Function::garbage_bits(dtype)), bytes);
  }
  copy_corner(static_cast<const char*>(elements.get()) + tile.offset_in(shape) * byte_size(dtype),
              shape, static_cast<char*>(padded.get()), tile.shape, filled, byte_size(dtype));
  return padded;
}

}  // namespace

DeviceArray::DeviceArray(std::shared_ptr<Client> client, Buffers buffers, DType dtype,
                         Layout layout, std::function<Lengths()> true_shape)
    : client_(std::move(client)),
      buffers_(std::move(buffers)),
      dtype_(dtype),
      layout_(std::move(layout)),
      shape_(layout_.capacities),
      true_shape_(std::move(true_shape)) {
  count_device_memory(padded_bytes());
}

DeviceArray::~DeviceArray() { count_device_memory(-padded_bytes()); }

std::unique_ptr<DeviceArray> DeviceArray::upload(std::shared_ptr<Client> client, Memory& elements,
                                                 bool keeps_elements, DType dtype,
                                                 const Lengths& shape, const Layout& layout) {
  ensure_fits(shape, layout.capacities);
  Buffers buffers;
  for (int device = 0; device < client->device_count(); ++device) {
    const Tile tile(layout.capacities, layout.sharding, device);
    if (tile.shape != shape || !layout.sharding.is_replicated()) {
      Memory padded = padded_tile(elements, dtype, shape, tile);
      buffers.push_back(client->hand_over(padded, dtype, tile.shape, device));
    } else if (keeps_elements || device + 1 < client->device_count()) {
      buffers.push_back(client->upload(elements.get(), dtype, shape, device));
    } else {
      buffers.push_back(client->hand_over(elements, dtype, shape, device));
    }
  }
  if (!keeps_elements) elements.reset();
  return std::make_unique<DeviceArray>(std::move(client), std::move(buffers), dtype, layout,
                                       [shape] { return shape; });
}

DeviceArray* DeviceArray::find(const ResidentBuffer& buffer, const Client& client, DType dtype,
                               const Lengths& shape) {
  auto* array = dynamic_cast<DeviceArray*>(buffer.device.get());
  const bool matches = array != nullptr && array->client_.get() == &client &&
                       array->dtype_ == dtype && array->shape() == shape;
  return matches ? array : nullptr;
}

const Lengths& DeviceArray::shape() {
  if (true_shape_) {
    shape_ = true_shape_();
    true_shape_ = nullptr;
  }
  return shape_;
}

int64_t DeviceArray::padded_bytes() const {
  const Tile tile(layout_.capacities, layout_.sharding, 0);
  return count_of(buffers_) * element_count(tile.shape) * byte_size(dtype_);
}

bool DeviceArray::rearrange(const Layout& layout) {
  ensure_fits(shape(), layout.capacities);
  const auto [executable, compiled] = client_->executables().load_shared(
      emit_rearrangement(dtype_, layout_, layout, client_->device_count()));
  buffers_ = client_->execute(executable, {buffers_}, {}, 1)[0];
  count_device_memory(-padded_bytes());
  layout_ = layout;
  count_device_memory(padded_bytes());
  return compiled;
}

DeviceShard DeviceArray::download_shard(int device) {
  const Tile tile(layout_.capacities, layout_.sharding, device);
  const int64_t bytes = element_count(tile.shape) * byte_size(dtype_);
  Memory elements = allocate(bytes);
  client_->download(buffers_[device], count_of(tile.shape), elements.get(), bytes);
  return {std::move(elements), tile.shape, tile.start};
}

Memory DeviceArray::download() {
  Memory dense;
  for (int device = 0; device < count_of(buffers_); ++device) {
    const Tile tile(layout_.capacities, layout_.sharding, device);
    if (!tile.is_first_copy) continue;
    Memory padded = download_shard(device).elements;
    if (layout_.sharding.is_replicated() && shape() == tile.shape) return padded;
    ensure_fits(shape(), layout_.capacities);
    if (!dense) dense = allocate(element_count(shape_) * byte_size(dtype_));
    copy_corner(static_cast<const char*>(padded.get()), tile.shape,
                static_cast<char*>(dense.get()) + tile.offset_in(shape_) * byte_size(dtype_),
                shape_, tile.filled(shape_), byte_size(dtype_));
  }
  return dense;
}

std::optional<Sharding> required_sharding(const ResidentBuffer& buffer, const Client& client,
                                          DType dtype, const Lengths& shape) {
  if (buffer.wanted_sharding && buffer.wanted_sharding->fits_rank(count_of(shape))) {
    return *buffer.wanted_sharding;
  }
  const DeviceArray* array = DeviceArray::find(buffer, client, dtype, shape);
  if (array == nullptr) return std::nullopt;
  return array->layout().sharding;
}

}  // namespace bellows::pjrt
