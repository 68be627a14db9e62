#include "bellows/backends/pjrt/device/device_claim.h"

#include <llvm/ADT/StringRef.h>

#include <cstdlib>
#include <cstring>
#include <optional>

#include "bellows/support/error.h"

namespace bellows::pjrt {
namespace {

// A pool that grows on demand may take nearly all. The rest is for CUDA's own libraries.
constexpr double kGrowingPoolLimit = 0.95;

struct Variable {
  const char* name;
  llvm::StringRef value;

  [[noreturn]] void refuse(const char* valid) const {
    fail(ErrorKind::Value, name, "=", value.str(), " is not valid. It must be ", valid, ".");
  }

  bool as_flag() const {
    if (value == "1" || value.equals_insensitive("true")) return true;
    if (value == "0" || value.equals_insensitive("false")) return false;
    refuse("true, false, 1 or 0");
  }

  double as_fraction() const {
    double fraction = 0;
    if (value.getAsDouble(fraction) || !(fraction > 0 && fraction <= 1)) {
      refuse("a number above 0 and at most 1");
    }
    return fraction;
  }
};

std::optional<Variable> first_set(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != 0) return Variable{name, value};
  }
  return std::nullopt;
}

int64_t local_rank() {
  const auto variable = first_set(
      {"LOCAL_RANK", "PJRT_LOCAL_PROCESS_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"});
  int64_t rank = 0;
  if (variable && (variable->value.getAsInteger(10, rank) || rank < -1)) {
    variable->refuse("a whole number");
  }
  // Some libraries mark a run that is not distributed with -1.
  return rank == -1 ? 0 : rank;
}

std::string chosen_allocator() {
  if (const auto named = first_set({"XLA_PYTHON_CLIENT_ALLOCATOR"})) {
    std::string name = named->value.lower();
    if (name != "default" && name != "platform" && name != "bfc" && name != "cuda_async") {
      named->refuse("default, platform, bfc or cuda_async");
    }
    return name;
  }
  const auto is_async = first_set({"PJRT_ALLOCATOR_CUDA_ASYNC"});
  return is_async && is_async->as_flag() ? "cuda_async" : "";
}

}  // namespace

DeviceClaim::DeviceClaim(const std::string& hardware, int device_count)
    : is_for_one_device_(device_count == 1) {
  if (hardware == "CUDA" && is_for_one_device_) claim_gpu();
  if (hardware == "CUDA") choose_gpu_allocator();
  if (hardware == "TPU" && is_for_one_device_) claim_tpu_chip();
  if (hardware == "CPU" && device_count > 1) {
    add_option("cpu_device_count", PJRT_NamedValue_kInt64).int64_value = device_count;
  }
}

DeviceClaim::~DeviceClaim() {
  for (const char* name : set_variables_) unsetenv(name);
}

PJRT_NamedValue& DeviceClaim::add_option(const char* name, PJRT_NamedValue_Type type) {
  return client_options_.emplace_back(PJRT_NamedValue{.struct_size = PJRT_NamedValue_STRUCT_SIZE,
                                                      .name = name,
                                                      .name_size = std::strlen(name),
                                                      .type = type,
                                                      .value_size = 1});
}

void DeviceClaim::claim_gpu() {
  // Some launchers show each process only its own GPU.
  const auto visible = first_set({"CUDA_VISIBLE_DEVICES"});
  ordinal_ = visible && !visible->value.contains(',') ? 0 : local_rank();
  add_option("visible_devices", PJRT_NamedValue_kInt64List).int64_array_value = &ordinal_;
}

// The plugin reads none of these variables. JAX and PyTorch/XLA each translate their own.
void DeviceClaim::choose_gpu_allocator() {
  const auto preallocate =
      first_set({"XLA_PYTHON_CLIENT_PREALLOCATE", "PJRT_ALLOCATOR_PREALLOCATE"});
  const bool preallocates = preallocate && preallocate->as_flag();
  add_option("preallocate", PJRT_NamedValue_kBool).bool_value = preallocates;

  const auto fraction = first_set(
      {"XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION", "PJRT_ALLOCATOR_FRACTION"});
  if (fraction || !preallocates) {
    add_option("memory_fraction", PJRT_NamedValue_kFloat).float_value =
        static_cast<float>(fraction ? fraction->as_fraction() : kGrowingPoolLimit);
  }

  allocator_ = chosen_allocator();
  if (allocator_.empty()) return;
  PJRT_NamedValue& option = add_option("allocator", PJRT_NamedValue_kString);
  option.string_value = allocator_.data();
  option.value_size = allocator_.size();
}

void DeviceClaim::claim_tpu_chip() {
  ordinal_ = local_rank();
  const std::pair<const char*, std::string> defaults[] = {
      {"TPU_VISIBLE_CHIPS", std::to_string(ordinal_)},
      {"TPU_CHIPS_PER_PROCESS_BOUNDS", "1,1,1"},
      {"TPU_PROCESS_BOUNDS", "1,1,1"},
      {"ALLOW_MULTIPLE_LIBTPU_LOAD", "1"}};
  for (const auto& [name, value] : defaults) {
    if (std::getenv(name) != nullptr) continue;
    setenv(name, value.c_str(), 0);
    set_variables_.push_back(name);
  }
}

}  // namespace bellows::pjrt
