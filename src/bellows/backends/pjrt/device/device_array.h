#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "bellows/backends/pjrt/device/client.h"
#include "bellows/backends/pjrt/emit/module.h"
#include "bellows/runtime/sharding.h"

namespace bellows::pjrt {

/// Elements in a PJRT buffer on each device, perhaps with padding at the end of each dimension.
class DeviceArray final : public DeviceCopy {
 public:
  /// `true_shape` is called at most once, and may wait for the device. Null if nothing is padded.
  DeviceArray(std::shared_ptr<Client> client, Buffers buffers, DType dtype, Layout layout,
              std::function<Lengths()> true_shape = nullptr);

  DeviceArray(const DeviceArray&) = delete;
  DeviceArray& operator=(const DeviceArray&) = delete;
  ~DeviceArray() override;

  /// Copies dense elements to the devices. The padding is NaN, or its like in other types. Unless
  /// `keeps_elements`, they are null afterwards.
  static std::unique_ptr<DeviceArray> upload(std::shared_ptr<Client> client, Memory& elements,
                                             bool keeps_elements, DType dtype, const Lengths& shape,
                                             const Layout& layout);

  /// The buffer's device copy, if it is on this client and has this type. Nodes of several shapes
  /// may share a buffer.
  static DeviceArray* find(const ResidentBuffer& buffer, const Client& client, DType dtype,
                           const Lengths& shape);

  Memory download() override;
  DeviceShard download_shard(int device);

  /// Gives it another layout, on the devices. True if that took a compile.
  bool rearrange(const Layout& layout);

  const Layout& layout() const { return layout_; }
  const Buffers& buffers() const { return buffers_; }

 private:
  const Lengths& shape();
  /// On all devices together.
  int64_t padded_bytes() const;

  std::shared_ptr<Client> client_;
  Buffers buffers_;
  DType dtype_;
  Layout layout_;
  Lengths shape_;
  std::function<Lengths()> true_shape_;
};

/// The sharding that a buffer was marked with, or else the one that it has on the devices. Nothing
/// if it is only on the host, where any will do.
std::optional<Sharding> required_sharding(const ResidentBuffer& buffer, const Client& client,
                                          DType dtype, const Lengths& shape);

}  // namespace bellows::pjrt
