#include "bellows/backends/pjrt/device/compile_options.h"

#include <cstdint>

namespace bellows::pjrt {
namespace {

// Field numbers of xla/pjrt/proto/compile_options.proto. So few do not justify linking protobuf.
enum CompileOptionsField : uint8_t { kBuildOptions = 3, kOptionOverrides = 7 };
enum BuildOptionsField : uint8_t { kDeviceOrdinal = 1, kReplicas = 4, kPartitions = 5 };
enum MapEntryField : uint8_t { kName = 1, kOverride = 2 };
enum OverrideField : uint8_t { kStringValue = 1, kBoolValue = 2 };

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string integer_field(int field, int64_t value) { return varint(field << 3) + varint(value); }

std::string bytes_field(int field, const std::string& bytes) {
  return varint(field << 3 | 2) + varint(bytes.size()) + bytes;
}

std::string set_flag(const std::string& flag, const std::string& value_field) {
  return bytes_field(kOptionOverrides,
                     bytes_field(kName, flag) + bytes_field(kOverride, value_field));
}

std::string turn_off(const std::string& flag) {
  return set_flag(flag, integer_field(kBoolValue, 0));
}

}  // namespace

std::string compile_options(Platform platform, bool is_deterministic) {
  std::string options =
      bytes_field(kBuildOptions, integer_field(kDeviceOrdinal, -1) + integer_field(kReplicas, 1) +
                                     integer_field(kPartitions, 1));
  // Otherwise a cast to bfloat16 and back does not round.
  options += turn_off("xla_allow_excess_precision");
  if (platform == Platform::Cuda && is_deterministic) {
    // Scatters then sort their updates. No kernel is chosen by timing, which Triton's products
    // need.
    options += set_flag("xla_gpu_exclude_nondeterministic_ops", integer_field(kBoolValue, 1));
    options += turn_off("xla_gpu_enable_triton_gemm");
  }
  if (platform != Platform::Cpu) return options;
  // Otherwise a maximum may drop NaN.
  options += turn_off("xla_cpu_enable_fast_min_max");
  // Otherwise optimization barriers are gone before operations are fused.
  options += set_flag("xla_disable_hlo_passes", bytes_field(kStringValue, "cse_barrier_expander"));
  // XLA keeps the weight that XNNPACK packed for as long as its address stays the same, so a
  // product would go on using the old values of a weight that was updated in place.
  return options + turn_off("xla_cpu_use_xnnpack");
}

}  // namespace bellows::pjrt
