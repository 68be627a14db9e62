#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "bellows/support/disk_cache.h"
#include "bellows/support/lru_cache.h"
#include "bellows/support/options.h"

namespace llvm {
class Module;
}

namespace bellows::cpu {

/// A loaded function. Its memory is released with the last reference.
class MachineCode {
 public:
  virtual ~MachineCode() = default;
  virtual void* entry() const = 0;
};

struct CodeRequest {
  /// Equal keys mean equal code. The host and the versions are added here, not by the caller.
  std::string key;
  /// Defines one external function of the given name. Runs on any thread, and only on a miss.
  std::function<void(llvm::Module&, const std::string& name)> emit;
};

struct LoadedCode {
  std::vector<std::shared_ptr<const MachineCode>> functions;  // One for each request.
  int compiled = 0;  // How many were in neither the memory cache nor the disk cache.
};

/// Compiles functions, and keeps them in memory and on disk.
class Jit {
 public:
  explicit Jit(const Options& options);

  /// Finds each function in a cache, and compiles the others in parallel.
  LoadedCode load(const std::vector<CodeRequest>& requests);

 private:
  struct Miss;
  void resolve(Miss& miss);

  bool verifies_;
  LruCache<std::string, std::shared_ptr<const MachineCode>> in_memory_;
  DiskCache on_disk_;
};

}  // namespace bellows::cpu
