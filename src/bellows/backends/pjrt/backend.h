#pragma once

#include <memory>
#include <string>

#include "bellows/runtime/backend.h"
#include "bellows/support/options.h"

namespace bellows {

/// Runs programs on a PJRT plugin. Raises if the plugin cannot be used. `hardware` is CPU, CUDA or
/// TPU, and says how to open the device. `device_count` is 1, or how many devices the CPU is to act
/// as, or 0 for all accelerators of the machine. With several, XLA partitions each program.
///
/// With `options.check`, all padding is filled with NaN after every instruction.
std::unique_ptr<Backend> make_pjrt_backend(const Options& options, const std::string& plugin_path,
                                           const std::string& hardware = "CPU",
                                           int device_count = 1);

/// A StableHLO module for these sizes and scalars, with each data-dependent size padded to its
/// bound. It takes the inputs, and returns the outputs and then, if there are checks or such sizes,
/// an I64 vector of their conditions, details and values.
std::string stablehlo_text(const Program& program, const SideTable& numbers);

}  // namespace bellows
