#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "bellows/backends/pjrt/device/plugin.h"
#include "bellows/backends/pjrt/emit/module.h"
#include "bellows/support/disk_cache.h"

namespace bellows::pjrt {

/// Keeps the plugin's client alive.
using ExecutableHandle = std::shared_ptr<PJRT_LoadedExecutable>;

/// Compiles modules for a client's devices. It keeps them on disk, and the latest in memory too.
class ExecutableCache {
 public:
  /// `device_identity` tells apart the plugins and devices that may share `cache_dir`.
  ExecutableCache(const Plugin& plugin, std::shared_ptr<PJRT_Client> client, Platform platform,
                  int device_count, const std::string& device_identity, std::string cache_dir);

  /// Hold the executable only weakly, so that the cache can unload it.
  struct Loaded {
    ExecutableHandle executable;
    bool compiled;  ///< False if it came from the disk cache.
  };
  Loaded load(const Module& module);
  /// The same for a small module that many executions share.
  Loaded load_shared(const Module& module);

  /// Makes an executable the last to be unloaded.
  void keep_loaded(const ExecutableHandle& executable);

  /// The bytes that a run needs for its temporaries and for the results that replace no argument.
  /// That is on each device. Nothing if the plugin does not say.
  std::optional<int64_t> working_bytes(const ExecutableHandle& executable) const;

  /// How the partitioner has spread each result.
  std::vector<Sharding> result_shardings(const ExecutableHandle& executable, int count) const;

 private:
  ExecutableHandle own(PJRT_LoadedExecutable* executable) const;
  /// The program of a loaded executable. Null if the plugin does not give it.
  std::shared_ptr<PJRT_Executable> unloaded(const ExecutableHandle& executable) const;
  ExecutableHandle compile(const std::string& stablehlo, const std::string& options);
  ExecutableHandle read_executable(const std::string& key);
  void write_executable(const std::string& key, const ExecutableHandle& executable);

  Plugin plugin_;
  std::shared_ptr<PJRT_Client> client_;
  Platform platform_;
  int device_count_;
  DiskCache disk_cache_;
  /// All that compiled code depends on, apart from the module and the options.
  std::string identity_;
  /// The latest to run comes last.
  std::vector<ExecutableHandle> loaded_;
  std::unordered_map<std::string, std::weak_ptr<PJRT_LoadedExecutable>> shared_;
};

}  // namespace bellows::pjrt
