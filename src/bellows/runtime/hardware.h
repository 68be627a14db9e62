#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "bellows/support/memory/statistics.h"

namespace bellows {

/// What the work runs on.
struct Hardware {
  std::string name;
  int64_t total_bytes;
  int64_t free_bytes;
};

/// What a device's own allocator reports.
struct DeviceMemory {
  Tally allocated_bytes;
  Tally reserved_bytes;
};

/// A second base of a back end that may drive something other than the host.
class HardwareSource {
 public:
  virtual ~HardwareSource() = default;
  /// Nothing if the device has no memory of its own.
  virtual std::optional<Hardware> hardware() = 0;
  /// Up to date, and the caller may reset them. Null unless such a device is open.
  virtual DeviceMemory* device_memory() = 0;
};

// Those of the back end in use. The caller holds the graph's lock.
Hardware current_hardware();
DeviceMemory* current_device_memory();

}  // namespace bellows
