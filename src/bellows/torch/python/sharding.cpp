#include "bellows/torch/python/sharding.h"

#include <ATen/ops/from_blob.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "bellows/backends/pjrt/backend.h"
#include "bellows/runtime/execution/step_boundary.h"
#include "bellows/runtime/runtime.h"
#include "bellows/torch/distributed/tensor_sharding.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/tensor.h"

namespace bellows {
namespace {

using Integers = std::vector<int>;

const c10::TensorImpl& shardable(const at::Tensor& tensor) {
  TORCH_CHECK_VALUE(tensor.is_privateuseone(), "only a tensor on the device can be sharded, and ",
                    "this one is on ", tensor.device());
  TORCH_CHECK_VALUE(tensor.layout() == c10::kStrided && !tensor.is_nested(),
                    "a sparse or nested tensor cannot be sharded");
  return impl_of(tensor);
}

int use_devices(const std::string& plugin, const std::string& hardware, int count) {
  return with_graph([&] {
    std::shared_ptr backend = make_pjrt_backend(runtime().options, plugin, hardware, count);
    const int found = dynamic_cast<ShardSource&>(*backend).device_count();
    end_step("the back end changed");
    runtime().replace_backend(std::move(backend));
    return found;
  });
}

bool mark(const at::Tensor& tensor, const Integers& tiles, const Integers& devices) {
  const c10::TensorImpl& impl = shardable(tensor);
  return with_graph([&] { return mark_sharding(impl, make_sharding(tiles, devices)); });
}

void clear(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = shardable(tensor);
  with_graph([&] { clear_sharding(impl); });
}

std::optional<std::pair<Integers, Integers>> tiles_and_devices(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = shardable(tensor);
  const auto sharding = with_graph([&] { return sharding_of(impl); });
  if (!sharding) return std::nullopt;
  return std::pair(ArrayRef<int>(sharding->tiles).vec(), ArrayRef<int>(sharding->devices).vec());
}

// Each device's elements, and where they start.
std::vector<std::pair<at::Tensor, std::vector<int64_t>>> shards_on_host(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = shardable(tensor);
  std::vector<std::pair<at::Tensor, std::vector<int64_t>>> shards;
  for (const DeviceShard& shard : with_graph([&] { return read_shards(impl); })) {
    const at::IntArrayRef shape(shard.shape.data(), shard.shape.size());
    shards.emplace_back(at::from_blob(shard.elements.get(), shape, tensor.scalar_type()).clone(),
                        ArrayRef<int64_t>(shard.start).vec());
  }
  return shards;
}

}  // namespace

void bind_sharding(pybind11::module_& module) {
  module.def("use_devices", torch::wrap_pybind_function_no_gil(use_devices));
  module.def("mark_sharding", torch::wrap_pybind_function_no_gil(mark));
  module.def("clear_sharding", torch::wrap_pybind_function_no_gil(clear));
  module.def("sharding_of", torch::wrap_pybind_function_no_gil(tiles_and_devices));
  module.def("read_shards", torch::wrap_pybind_function_no_gil(shards_on_host));
}

}  // namespace bellows
