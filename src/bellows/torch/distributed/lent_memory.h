#pragma once

#include <ATen/core/Tensor.h>

#include "bellows/runtime/execution/arrival.h"
#include "bellows/torch/host/host_tensors.h"

namespace bellows {

/// Lends the memory of strided tensors to a transfer, with no copy. The program may go on to use,
/// overwrite or free them: what is read stays as it is, and what is written is waited for when it
/// is needed. Call without the graph's lock.
class LentMemory {
 public:
  void add(const at::Tensor& tensor, bool is_written);

  /// Computes all that were added, in one execution. The transfer must be ended even if this
  /// throws. It may be null for one that only reads, and whose end cannot be seen.
  HostTensors lend(const std::shared_ptr<Transfer>& transfer, std::string_view cause) const;

 private:
  struct Loan {
    c10::Storage storage;
    std::vector<UsedBytes> bytes;
    bool is_written = false;

    Arrival* arrival_to_join(const Transfer* transfer) const;
    c10::Storage lend(const std::shared_ptr<Transfer>& transfer) const;
  };

  void compute(const Transfer* transfer, std::string_view cause) const;

  std::vector<Loan> loans_;
};

}  // namespace bellows
