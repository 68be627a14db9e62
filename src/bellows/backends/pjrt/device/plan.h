#pragma once

#include <memory>
#include <vector>

#include "bellows/backends/pjrt/device/client.h"
#include "bellows/backends/pjrt/device/true_sizes.h"
#include "bellows/backends/pjrt/emit/module.h"
#include "bellows/runtime/backend.h"

namespace bellows::pjrt {

/// A program, compiled for one choice of capacities and one sharding of each input.
class Plan {
 public:
  /// Inputs that are on the device with more padding than they need are taken as they are.
  Plan(std::shared_ptr<Client> client, std::shared_ptr<const Program> program,
       const SizeRoles& roles, Padding padding, ModuleOptions options, const Arguments& arguments);

  const Padding& padding() const { return padding_; }
  const std::vector<Module::Report>& reports() const { return module_.reports; }
  bool was_compiled() const { return was_compiled_; }
  /// False once the client has dropped its executable. It cannot run then.
  bool is_loaded() const { return !executable_.expired(); }
  bool fits(ArrayRef<int64_t> slots) const;
  /// False if an input has, or is to have, another sharding than the module takes.
  bool fits_shardings(const Arguments& arguments) const;
  /// False if the module has another value for one of them built in.
  bool takes(ArrayRef<Bits> parameters) const;

  /// Whether a report is a false Check, or a measure beyond its capacity.
  bool is_bad(const Module::Report& report, ArrayRef<int64_t> status) const;

  struct Result {
    /// None after a bad report, and then the inputs still have their values.
    std::vector<BufferRef> outputs;
    /// Empty unless a report could have been bad. Only then has the execution been waited for.
    std::vector<int64_t> status;
    /// Giving an input another layout needed new machine code.
    bool compiled = false;
  };

  /// Raises what the device reports.
  Result run(const Arguments& arguments);

 private:
  void load(const SizeRoles& roles, ModuleOptions options);
  const BufferRef& buffer_of(const Module::Input& input, const Arguments& arguments) const;
  Buffers place(const Module::Input& input, const Arguments& arguments, TrueSizes& sizes,
                Result& result);
  bool risks_inputs() const;
  void append_tables(const Arguments& arguments, std::vector<Buffers>& buffers);
  std::unique_ptr<DeviceCopy> wrap(Buffers buffers, size_t output,
                                   const std::shared_ptr<TrueSizes>& sizes) const;

  std::shared_ptr<Client> client_;
  std::shared_ptr<const Program> program_;
  Padding padding_;
  Module module_;
  std::weak_ptr<PJRT_LoadedExecutable> executable_;
  std::vector<Sharding> result_shardings_;
  std::optional<int64_t> working_bytes_;
  bool is_probe_;
  bool was_compiled_ = false;
  bool has_run_ = false;
};

}  // namespace bellows::pjrt
