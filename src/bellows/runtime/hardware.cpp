#include "bellows/runtime/hardware.h"

#include <algorithm>
#include <fstream>
#include <utility>

#include "bellows/runtime/runtime.h"
#include "bellows/support/memory/headroom.h"
#include "bellows/support/memory/memory_limit.h"

namespace bellows {
namespace {

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

}  // namespace

DeviceMemory* current_device_memory() {
  auto* source = dynamic_cast<HardwareSource*>(runtime().backend.get());
  return source != nullptr ? source->device_memory() : nullptr;
}

Hardware current_hardware() {
  if (auto* source = dynamic_cast<HardwareSource*>(runtime().backend.get())) {
    if (auto own = source->hardware()) return std::move(*own);
  }
  static const auto* const name = new std::string(processor_name());
  const int64_t total = std::min(memory_limit(), address_limit().value_or(INT64_MAX));
  return {*name, total, std::clamp<int64_t>(memory_headroom(), 0, total)};
}

}  // namespace bellows
