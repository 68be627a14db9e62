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
  if (from_stride == to_stride) {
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

}  // namespace

DeviceArray::DeviceArray(std::shared_ptr<Client> client, BufferHandle buffer, DType dtype,
                         Lengths capacities, std::function<Lengths()> true_shape)
    : client_(std::move(client)),
      buffer_(std::move(buffer)),
      dtype_(dtype),
      capacities_(std::move(capacities)),
      shape_(capacities_),
      true_shape_(std::move(true_shape)) {
  count_device_memory(padded_bytes());
}

DeviceArray::~DeviceArray() { count_device_memory(-padded_bytes()); }

std::unique_ptr<DeviceArray> DeviceArray::upload(std::shared_ptr<Client> client, Memory& elements,
                                                 bool keeps_elements, DType dtype,
                                                 const Lengths& shape, const Lengths& capacities) {
  BufferHandle buffer;
  if (shape == capacities) {
    buffer = keeps_elements ? client->upload(elements.get(), dtype, capacities)
                            : client->hand_over(elements, dtype, capacities);
  } else {
    ensure_fits(shape, capacities);
    const int64_t bytes = element_count(capacities) * byte_size(dtype);
    Memory padded = allocate(bytes);
    std::memset(padded.get(), static_cast<uint8_t>(Function::garbage_bits(dtype)), bytes);
    copy_corner(static_cast<const char*>(elements.get()), shape, static_cast<char*>(padded.get()),
                capacities, shape, byte_size(dtype));
    buffer = client->hand_over(padded, dtype, capacities);
    if (!keeps_elements) elements.reset();
  }
  return std::make_unique<DeviceArray>(std::move(client), std::move(buffer), dtype, capacities,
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

bool DeviceArray::repad(const Lengths& capacities) {
  ensure_fits(shape(), capacities);
  const auto [executable, compiled] =
      client_->executables().load_shared(emit_repadding(dtype_, capacities_, capacities));
  buffer_ = client_->execute(executable, {buffer_.get()}, {}, 1)[0];
  count_device_memory(-padded_bytes());
  capacities_ = capacities;
  count_device_memory(padded_bytes());
  return compiled;
}

Memory DeviceArray::download() {
  Memory padded = allocate(padded_bytes());
  client_->download(buffer_, count_of(capacities_), padded.get(), padded_bytes());
  if (shape() == capacities_) return padded;
  ensure_fits(shape_, capacities_);
  Memory dense = allocate(element_count(shape_) * byte_size(dtype_));
  copy_corner(static_cast<const char*>(padded.get()), capacities_, static_cast<char*>(dense.get()),
              shape_, shape_, byte_size(dtype_));
  return dense;
}

}  // namespace bellows::pjrt
