#include "bellows/backends/pjrt/device/plugin.h"

#include <dlfcn.h>

#include <filesystem>
#include <mutex>
#include <set>

#include "bellows/support/error.h"

namespace bellows::pjrt {
namespace {

// Older plugins do not parse the StableHLO that is written here.
constexpr int kOldestMinorVersion = 54;
constexpr size_t kNeededApiSize =
    PJRT_STRUCT_SIZE(PJRT_Api, PJRT_Executable_GetCompiledMemoryStats);

const PJRT_Api* load_api(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) {
    fail(ErrorKind::Runtime, "the PJRT plugin '", path,
         "' is not a file; BELLOWS_PJRT_PLUGIN must name a plugin's shared library");
  }
  void* library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail(ErrorKind::Runtime, "'", path, "' cannot be loaded as a PJRT plugin: ", dlerror());
  }
  const auto get_api = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"));
  if (get_api == nullptr) {
    dlclose(library);
    fail(ErrorKind::Runtime, "'", path, "' is not a PJRT plugin: it does not export GetPjrtApi");
  }
  const PJRT_Api* api = get_api();
  if (api == nullptr) fail(ErrorKind::Runtime, "the PJRT plugin '", path, "' offers no API");
  return api;
}

void check_version(const PJRT_Api& api, const std::string& path) {
  const PJRT_Api_Version& version = api.pjrt_api_version;
  if (version.major_version != PJRT_API_MAJOR || version.minor_version < kOldestMinorVersion) {
    fail(ErrorKind::Runtime, "the PJRT plugin '", path, "' has API version ", version.major_version,
         ".", version.minor_version, ", and Bellows needs ", PJRT_API_MAJOR, ".",
         kOldestMinorVersion, " or a later ", PJRT_API_MAJOR, ".x");
  }
  if (api.struct_size < kNeededApiSize) {
    fail(ErrorKind::Runtime, "the PJRT plugin '", path, "' lacks functions of its API version");
  }
}

}  // namespace

Plugin::Plugin(const std::string& path) : api_(load_api(path)) { check_version(*api_, path); }

void Plugin::initialise() const {
  static std::mutex mutex;
  static std::set<const PJRT_Api*> initialised;
  const std::lock_guard lock(mutex);
  if (initialised.contains(api_)) return;
  auto args = BELLOWS_PJRT_ARGS(PJRT_Plugin_Initialize);
  check(api_->PJRT_Plugin_Initialize(&args), "start");
  initialised.insert(api_);
}

void Plugin::check(PJRT_Error* error, const char* action) const {
  if (error == nullptr) return;
  auto message = BELLOWS_PJRT_ARGS(PJRT_Error_Message, .error = error);
  api_->PJRT_Error_Message(&message);
  const std::string reason(message.message, message.message_size);
  auto code = BELLOWS_PJRT_ARGS(PJRT_Error_GetCode, .error = error);
  const bool has_code = succeeded(api_->PJRT_Error_GetCode(&code));
  succeeded(error);
  // The CPU plugin wraps a failed allocation in an error of another code.
  if ((has_code && code.code == PJRT_Error_Code_RESOURCE_EXHAUSTED) ||
      reason.find("Out of memory") != std::string::npos) {
    fail(ErrorKind::OutOfMemory, "the PJRT device has too little memory to ", action, ": ", reason);
  }
  fail(ErrorKind::Runtime, "the PJRT plugin failed to ", action, ": ", reason);
}

bool Plugin::succeeded(PJRT_Error* error) const {
  if (error == nullptr) return true;
  auto args = BELLOWS_PJRT_ARGS(PJRT_Error_Destroy, .error = error);
  api_->PJRT_Error_Destroy(&args);
  return false;
}

}  // namespace bellows::pjrt
