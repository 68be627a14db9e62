#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "bellows/backends/pjrt/device/device_claim.h"
#include "bellows/backends/pjrt/device/plugin.h"
#include "bellows/backends/pjrt/emit/platform.h"
#include "bellows/backends/pjrt/padding/lengths.h"
#include "bellows/ir/dtype.h"
#include "bellows/runtime/hardware.h"
#include "bellows/support/disk_cache.h"
#include "bellows/support/memory/memory.h"

namespace bellows::pjrt {

// Each handle keeps the plugin's client alive.
using BufferHandle = std::shared_ptr<PJRT_Buffer>;
using ExecutableHandle = std::shared_ptr<PJRT_LoadedExecutable>;

/// One device of a plugin.
class Client {
 public:
  Client(const std::string& plugin_path, const DeviceClaim& claim, std::string cache_dir);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  Platform platform() const { return platform_; }

  /// The client keeps the executables that ran last. Others should hold them only weakly.
  struct Loaded {
    ExecutableHandle executable;
    bool compiled;  ///< False if it came from the disk cache.
  };
  Loaded load(const std::string& stablehlo, bool is_deterministic);
  /// The same for a small module that many executions share.
  Loaded load_shared(const std::string& stablehlo);

  /// The bytes that a run needs for its temporaries and for the results that replace no argument.
  /// Nothing if the plugin does not say.
  std::optional<int64_t> working_bytes(const ExecutableHandle& executable) const;

  /// Nothing if the plugin knows no limit to the device's memory, as for the CPU.
  std::optional<Hardware> hardware() const;
  /// Null if the plugin keeps no statistics.
  DeviceMemory* device_memory();
  /// Counts bytes that a run is about to take toward the peak.
  void note_working_bytes(int64_t bytes);

  /// Copies dense row-major elements, which may be freed on return.
  BufferHandle upload(const void* elements, DType dtype, ArrayRef<int64_t> shape);
  /// The same, but it takes the memory, unless it raises. The transfer may go on after the return.
  BufferHandle hand_over(Memory& elements, DType dtype, ArrayRef<int64_t> shape);

  /// Waits for a buffer, and raises the error of the execution that should have made it.
  void download(const BufferHandle& buffer, int rank, void* elements, int64_t bytes);

  /// Starts an execution. It takes the memory of each argument that the module aliases to a result,
  /// except for those whose positions are in `kept`.
  std::vector<BufferHandle> execute(const ExecutableHandle& executable,
                                    ArrayRef<PJRT_Buffer*> arguments, ArrayRef<int64_t> kept,
                                    int result_count);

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
  ExecutableHandle own(PJRT_LoadedExecutable* executable) const;
  EventHandle own(PJRT_Event* event) const;
  /// The program of a loaded executable. Null if the plugin does not give it.
  std::shared_ptr<PJRT_Executable> unloaded(const ExecutableHandle& executable) const;

  PJRT_Error* await(const EventHandle& event) const;
  void check_process() const;
  void keep_loaded(const ExecutableHandle& executable);
  void limit_running(size_t count);
  std::pair<BufferHandle, EventHandle> start_upload(const void* elements, DType dtype,
                                                    ArrayRef<int64_t> shape,
                                                    PJRT_HostBufferSemantics semantics);
  void release_finished_transfers();
  std::optional<PJRT_Device_MemoryStats_Args> memory_stats() const;
  std::string describe_device() const;
  std::string device_kind() const;
  ExecutableHandle compile(const std::string& stablehlo, const std::string& options);
  ExecutableHandle read_executable(const std::string& key);
  void write_executable(const std::string& key, const ExecutableHandle& executable);

  Plugin plugin_;
  DiskCache disk_cache_;
  int process_;
  std::shared_ptr<PJRT_Client> client_;
  PJRT_Device* device_ = nullptr;
  Platform platform_;
  /// All that compiled code depends on, apart from the module and the options.
  std::string identity_;
  /// The latest to run comes last.
  std::vector<ExecutableHandle> loaded_;
  std::unordered_map<std::string, std::weak_ptr<PJRT_LoadedExecutable>> shared_;
  std::deque<EventHandle> running_;
  std::deque<Transfer> transfers_;
  DeviceMemory memory_;
  /// The device's own peak, which cannot be reset.
  int64_t lifetime_peak_ = 0;
};

}  // namespace bellows::pjrt
