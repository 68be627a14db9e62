#pragma once

#include <memory>

#include "bellows/ir/graph/buffer_ref.h"
#include "bellows/support/memory/memory.h"

namespace bellows {

struct Sharding;

/// A buffer's elements in a back end's own memory.
class DeviceCopy {
 public:
  virtual ~DeviceCopy() = default;
  /// Waits for the elements and returns them dense, row-major and unpadded.
  virtual Memory download() = 0;
};

/// What a back end has made of a buffer's elements, such as a packed weight. A buffer's elements
/// never change, so this stays good for as long as the buffer lives.
class Derived {
 public:
  virtual ~Derived() = default;
};

/// Elements on the host, on a device, or in both places.
class ResidentBuffer final : public Buffer {
 public:
  explicit ResidentBuffer(Memory host) : host(std::move(host)) {}
  explicit ResidentBuffer(std::unique_ptr<DeviceCopy> device) : device(std::move(device)) {}

  const void* data() override { return on_host().get(); }

  const Memory& on_host() {
    if (!host) host = device->download();
    return host;
  }

  /// True once a back end has taken a donated buffer's memory.
  bool is_spent() const { return !host && !device; }

  Memory host;
  std::unique_ptr<DeviceCopy> device;
  std::unique_ptr<Derived> derived;
  /// How a back end with several devices is to spread it. If null, it chooses.
  std::shared_ptr<const Sharding> wanted_sharding;
};

template <typename Elements>
BufferRef make_buffer(Elements elements) {
  return BufferRef(std::make_unique<ResidentBuffer>(std::move(elements)));
}

inline ResidentBuffer& resident(const BufferRef& buffer) {
  return static_cast<ResidentBuffer&>(*buffer.get());
}

}  // namespace bellows
