#pragma once

#include <memory>
#include <string>

#include "bellows/runtime/backend.h"
#include "bellows/support/options.h"

namespace bellows::pjrt {

/// As a count of devices: as many as the plugin finds.
inline constexpr int kAllDevices = 0;

/// Only in a build that has PJRT's header.
std::unique_ptr<Backend> make_backend(const Options& options, const std::string& plugin_path,
                                      const std::string& hardware, int device_count);

}  // namespace bellows::pjrt
