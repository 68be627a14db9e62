#pragma once

#include <pjrt_c_api.h>

#include <cstdint>
#include <string>
#include <vector>

namespace bellows::pjrt {

/// Keeps a plugin to this process's share of the machine. Left alone, a plugin takes every GPU or
/// TPU chip, and most of their memory. It must live from before the plugin is loaded until its
/// client is made.
class DeviceClaim {
 public:
  /// Reads the environment, and raises if a variable has a wrong value. `device_count` is as in
  /// `make_pjrt_backend`.
  DeviceClaim(const std::string& hardware, int device_count);
  DeviceClaim(const DeviceClaim&) = delete;
  DeviceClaim& operator=(const DeviceClaim&) = delete;
  ~DeviceClaim();

  /// The device's place among those that this process can see.
  int64_t ordinal() const { return ordinal_; }
  bool is_for_one_device() const { return is_for_one_device_; }
  const std::vector<PJRT_NamedValue>& client_options() const { return client_options_; }

 private:
  void claim_gpu();
  void choose_gpu_allocator();
  void claim_tpu_chip();
  PJRT_NamedValue& add_option(const char* name, PJRT_NamedValue_Type type);

  bool is_for_one_device_;
  int64_t ordinal_ = 0;
  std::string allocator_;
  std::vector<PJRT_NamedValue> client_options_;
  /// They are unset again, or a child process would claim the same chip.
  std::vector<const char*> set_variables_;
};

}  // namespace bellows::pjrt
