#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "bellows/ir/graph/buffer_ref.h"

// Seeing the device's storages as the CPU's, and back, with no copy. Call without the graph's lock.

namespace bellows {

/// CPU tensors over the memory of tensors on the device. Those that share a storage there share one
/// here, so aliasing is as in eager.
class HostTensors {
 public:
  /// Notes a tensor that will be needed.
  void add(const at::Tensor& tensor, bool is_written);

  /// Computes all that were added, in one execution.
  void compute(std::string_view cause);

  /// In place of those two, for a storage whose memory the caller has already.
  void pair(c10::Storage device, c10::Storage host);

  at::Tensor on_host(const at::Tensor& tensor) const;

  /// Brings back the contents and geometry of a written tensor, which may have been resized.
  void write_back(const at::Tensor& tensor, const at::Tensor& host);

  /// A result as a tensor on the device. A view of an argument stays a view of it.
  at::Tensor on_device(at::Tensor host);

 private:
  struct Pair {
    c10::Storage device;
    c10::Storage host;
    bool is_written = false;
    const void* original_data = nullptr;
  };

  const Pair* find_host(const at::Tensor& host) const;

  std::vector<Pair> pairs_;
};

/// It shares the buffer, so no execution overwrites the bytes while it lives. Needs the graph's
/// lock.
c10::Storage host_storage(const BufferRef& buffer, int64_t bytes);

/// A computed tensor's elements, to be read on the CPU. Counts as a host read.
at::Tensor read_on_host(const at::Tensor& tensor);

/// The same for a tensor of rank 0 with at most 8 bytes, at a fraction of the cost.
uint64_t read_element(const at::Tensor& tensor);

}  // namespace bellows
