#include "bellows/backends/pjrt/device/compile_options.h"

#include <cstdint>

#include "bellows/backends/pjrt/device/protobuf.h"

namespace bellows::pjrt {
namespace {

// Field numbers of xla/pjrt/proto/compile_options.proto.
enum CompileOptionsField : uint8_t { kBuildOptions = 3, kOptionOverrides = 7 };
enum BuildOptionsField : uint8_t {
  kDeviceOrdinal = 1,
  kReplicas = 4,
  kPartitions = 5,
  kUsesPartitioner = 6,
  kChoosesResultShardings = 12
};
enum MapEntryField : uint8_t { kName = 1, kOverride = 2 };
enum OverrideField : uint8_t { kStringValue = 1, kBoolValue = 2, kIntegerValue = 3 };

constexpr int kSecondsPerDay = 24 * 60 * 60;

std::string set_flag(const std::string& flag, const std::string& value_field) {
  return bytes_field(kOptionOverrides,
                     bytes_field(kName, flag) + bytes_field(kOverride, value_field));
}

std::string turn_off(const std::string& flag) {
  return set_flag(flag, integer_field(kBoolValue, 0));
}

std::string build_options(const Module& module, int device_count) {
  std::string options = integer_field(kDeviceOrdinal, -1) + integer_field(kReplicas, 1) +
                        integer_field(kPartitions, device_count);
  if (device_count == 1) return options;
  options += integer_field(kUsesPartitioner, 1);
  for (const auto& sharding : module.result_shardings) {
    options += integer_field(kChoosesResultShardings, sharding ? 0 : 1);
  }
  return options;
}

}  // namespace

std::string compile_options(const Module& module, Platform platform, int device_count) {
  std::string options = bytes_field(kBuildOptions, build_options(module, device_count));
  // Otherwise a cast to bfloat16 and back does not round.
  options += turn_off("xla_allow_excess_precision");
  if (platform == Platform::Cuda && module.is_deterministic) {
    // Scatters then sort their updates. No kernel is chosen by timing, which Triton's products
    // need.
    options += set_flag("xla_gpu_exclude_nondeterministic_ops", integer_field(kBoolValue, 1));
    options += turn_off("xla_gpu_enable_triton_gemm");
  }
  if (platform != Platform::Cpu) return options;
  // Devices may share a core, and XLA would end the process if one waited 40 seconds for another.
  if (device_count > 1) {
    options += set_flag("xla_cpu_collective_call_terminate_timeout_seconds",
                        integer_field(kIntegerValue, kSecondsPerDay));
  }
  // Otherwise a maximum may drop NaN.
  options += turn_off("xla_cpu_enable_fast_min_max");
  // Otherwise optimization barriers are gone before operations are fused.
  options += set_flag("xla_disable_hlo_passes", bytes_field(kStringValue, "cse_barrier_expander"));
  // XLA keeps the weight that XNNPACK packed for as long as its address stays the same, so a
  // product would go on using the old values of a weight that was updated in place.
  return options + turn_off("xla_cpu_use_xnnpack");
}

}  // namespace bellows::pjrt
