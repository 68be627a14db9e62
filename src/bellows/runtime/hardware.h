#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace bellows {

/// What the work runs on.
struct Hardware {
  std::string name;
  int64_t total_bytes;
  int64_t free_bytes;
};

/// A second base of a back end that may drive something other than the host.
class HardwareSource {
 public:
  virtual ~HardwareSource() = default;
  /// Nothing if the device has no memory of its own.
  virtual std::optional<Hardware> hardware() = 0;
};

/// That of the back end in use. The caller holds the graph's lock.
Hardware current_hardware();

}  // namespace bellows
