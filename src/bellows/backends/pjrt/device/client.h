#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bellows/backends/pjrt/device/device_claim.h"
#include "bellows/backends/pjrt/device/executable_cache.h"
#include "bellows/backends/pjrt/device/plugin.h"
#include "bellows/backends/pjrt/emit/platform.h"
#include "bellows/backends/pjrt/padding/lengths.h"
#include "bellows/ir/dtype.h"
#include "bellows/runtime/hardware.h"
#include "bellows/support/memory/memory.h"

namespace bellows::pjrt {

/// Keeps the plugin's client alive.
using BufferHandle = std::shared_ptr<PJRT_Buffer>;
/// One for each device.
using Buffers = SmallVector<BufferHandle, 1>;

/// The devices of a plugin that this process uses. Each execution runs on all of them.
class Client {
 public:
  Client(const std::string& plugin_path, const DeviceClaim& claim, std::string cache_dir);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  Platform platform() const { return platform_; }
  int device_count() const { return count_of(devices_); }

  ExecutableCache& executables();

  /// The first device. Nothing if the plugin knows no limit to its memory, as for the CPU.
  std::optional<Hardware> hardware() const;
  /// Null if the plugin keeps no statistics.
  DeviceMemory* device_memory();
  /// Counts bytes that a run is about to take on each device toward the peak.
  void note_working_bytes(int64_t bytes);

  /// Copies dense row-major elements, which may be freed on return.
  BufferHandle upload(const void* elements, DType dtype, ArrayRef<int64_t> shape, int device);
  Buffers upload_to_each(const void* elements, DType dtype, ArrayRef<int64_t> shape);
  /// The same, but it takes the memory, unless it raises. The transfer may go on after the return.
  BufferHandle hand_over(Memory& elements, DType dtype, ArrayRef<int64_t> shape, int device);

  /// Waits for a buffer, and raises the error of the execution that should have made it.
  void download(const BufferHandle& buffer, int rank, void* elements, int64_t bytes);

  /// Starts an execution. It takes the memory of each argument that the module aliases to a result,
  /// except for those whose positions are in `kept`.
  std::vector<Buffers> execute(const ExecutableHandle& executable, ArrayRef<Buffers> arguments,
                               ArrayRef<int64_t> kept, int result_count);

  /// Waits for the latest execution, and raises its error.
  void wait_for_latest();

  /// Waits for all executions. Their errors are raised when their results are read.
  void wait() { limit_running(0); }

 private:
  using EventHandle = std::shared_ptr<PJRT_Event>;

  /// An upload that still reads the host's memory.
  struct Transfer {
    EventHandle done;
    Memory elements;
  };

  BufferHandle own(PJRT_Buffer* buffer) const;
  EventHandle own(PJRT_Event* event) const;

  PJRT_Error* await(const EventHandle& event) const;
  void check_process() const;
  void limit_running(size_t count);
  std::pair<BufferHandle, EventHandle> start_upload(const void* elements, DType dtype,
                                                    ArrayRef<int64_t> shape, int device,
                                                    PJRT_HostBufferSemantics semantics);
  void release_finished_transfers();
  std::optional<PJRT_Device_MemoryStats_Args> memory_stats() const;
  std::string describe_device() const;
  std::string device_kind() const;

  Plugin plugin_;
  int process_;
  std::shared_ptr<PJRT_Client> client_;
  std::vector<PJRT_Device*> devices_;
  Platform platform_;
  std::unique_ptr<ExecutableCache> executables_;
  /// For each execution, its end on each device.
  std::deque<SmallVector<EventHandle, 1>> running_;
  std::deque<Transfer> transfers_;
  DeviceMemory memory_;
  /// The device's own peak, which cannot be reset.
  int64_t lifetime_peak_ = 0;
};

}  // namespace bellows::pjrt
