#pragma once

#include <functional>
#include <memory>

#include "bellows/backends/pjrt/device/client.h"
#include "bellows/runtime/buffer.h"

namespace bellows::pjrt {

/// Elements in a PJRT buffer, perhaps with padding at the end of each dimension.
class DeviceArray final : public DeviceCopy {
 public:
  /// `true_shape` is called at most once, and may wait for the device. Null if nothing is padded.
  DeviceArray(std::shared_ptr<Client> client, BufferHandle buffer, DType dtype, Lengths capacities,
              std::function<Lengths()> true_shape = nullptr);

  DeviceArray(const DeviceArray&) = delete;
  DeviceArray& operator=(const DeviceArray&) = delete;
  ~DeviceArray() override;

  /// Copies dense elements to the device. The padding is NaN, or its like in other types. Unless
  /// `keeps_elements`, they are null afterwards.
  static std::unique_ptr<DeviceArray> upload(std::shared_ptr<Client> client, Memory& elements,
                                             bool keeps_elements, DType dtype, const Lengths& shape,
                                             const Lengths& capacities);

  /// The buffer's device copy, if it is on this client and has this type. Nodes of several shapes
  /// may share a buffer.
  static DeviceArray* find(const ResidentBuffer& buffer, const Client& client, DType dtype,
                           const Lengths& shape);

  Memory download() override;

  /// Gives it other capacities, on the device. True if that took a compile.
  bool repad(const Lengths& capacities);

  const Lengths& capacities() const { return capacities_; }
  int64_t padded_bytes() const { return element_count(capacities_) * byte_size(dtype_); }
  const BufferHandle& buffer() const { return buffer_; }

 private:
  const Lengths& shape();

  std::shared_ptr<Client> client_;
  BufferHandle buffer_;
  DType dtype_;
  Lengths capacities_;
  Lengths shape_;
  std::function<Lengths()> true_shape_;
};

}  // namespace bellows::pjrt
