#include "bellows/torch/python/storages.h"

#include <ATen/ops/empty.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include <cstring>

#include "bellows/runtime/execution/step_boundary.h"
#include "bellows/torch/host/host_tensors.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/storage.h"
#include "bellows/torch/tensor/storage_slices.h"

namespace bellows {
namespace {

// These two do not use PyTorch's `copy_`, which in a forked child would wait for ever for the
// OpenMP threads of its parent.

void download(const c10::Storage& storage, const c10::Storage& host) {
  const at::Tensor bytes =
      read_on_host(at::empty({0}, at::device(the_device()).dtype(c10::kByte)).set_(storage));
  TORCH_CHECK(host.device().is_cpu() && host.nbytes() == bytes.nbytes(),
              "a storage needs as many bytes on the host");
  if (host.nbytes() > 0) std::memcpy(host.mutable_data(), bytes.const_data_ptr(), host.nbytes());
}

c10::Storage upload(const c10::Storage& host) {
  TORCH_CHECK(host.device().is_cpu(), "only a storage on the host can be uploaded");
  const auto bytes = static_cast<int64_t>(host.nbytes());
  return with_graph([&] {
    release_pinned_memory();
    Memory memory = allocate(bytes);
    if (bytes > 0) std::memcpy(memory.get(), host.data(), bytes);
    c10::Storage storage = new_storage(bytes);
    cell_of(*storage.unsafeGetStorageImpl())
        .write(input_from(std::move(memory), DType::U8, {bytes}));
    return storage;
  });
}

}  // namespace

void bind_storages(pybind11::module_& module) {
  module.def("mark_as_slice", torch::wrap_pybind_function(mark_as_slice));
  module.def("download_storage", torch::wrap_pybind_function_no_gil(download));
  module.def("upload_storage", torch::wrap_pybind_function_no_gil(upload));
}

}  // namespace bellows
