#pragma once

#include <memory>
#include <string>

#include "bellows/runtime/backend.h"
#include "bellows/support/options.h"

namespace bellows::pjrt {

/// Only in a build that has PJRT's header.
std::unique_ptr<Backend> make_backend(const Options& options, const std::string& plugin_path,
                                      const std::string& hardware);

}  // namespace bellows::pjrt
