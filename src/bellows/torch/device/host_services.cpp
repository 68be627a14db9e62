#include "bellows/torch/device/host_services.h"

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/matmul.h>
#include <ATen/record_function.h>
#include <pthread.h>
#include <torch/csrc/stable/c/shim.h>

#include "bellows/torch/tensor/boundary.h"

namespace bellows {
namespace {

// OpenMP's threads do not survive a fork, and waiting for them would hang.
bool is_forked_child = false;
[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

class TorchThreadPool final : public ThreadPool {
 public:
  int size() const override { return is_forked_child ? 1 : at::get_num_threads(); }

  void run(int tasks, FunctionRef<void(int)> task) override {
    const auto run_range = [](int64_t begin, int64_t end, void* context) {
      for (int64_t i = begin; i < end; ++i)
        (*static_cast<FunctionRef<void(int)>*>(context))(static_cast<int>(i));
    };
    if (is_forked_child) return run_range(0, tasks, &task);
    torch_parallel_for(0, tasks, 1, run_range, &task);
  }
};

c10::IntArrayRef to_torch(ArrayRef<int64_t> numbers) { return {numbers.data(), numbers.size()}; }

at::Tensor convolve(Prim prim, ArrayRef<int> attrs, const at::Tensor& first,
                    const at::Tensor& second, c10::IntArrayRef shape) {
  const size_t spatial = shape.size() - 2;
  // In one dimension the library would transpose to channels first and back.
  if (spatial == 1) {
    return convolve(prim, {attrs[0], 1, attrs[1], 0, attrs[2], 1, attrs[3]}, first.unsqueeze(1),
                    second.unsqueeze(1), {shape[0], 1, shape[1], shape[2]})
        .squeeze(1);
  }
  const auto setting = [&](size_t position) {
    return at::DimVector(attrs.begin() + 1 + position * spatial,
                         attrs.begin() + 1 + (position + 1) * spatial);
  };
  const auto channels_first = [](const at::Tensor& tensor) { return tensor.movedim(-1, 1); };
  const std::vector<int64_t> none(spatial);
  const at::Tensor a = channels_first(first);
  const at::Tensor b = channels_first(second);
  if (prim == Prim::Convolution) {
    return at::convolution(a, b, std::nullopt, setting(0), setting(1), setting(2), false, none,
                           attrs[0])
        .movedim(1, -1);
  }
  // Of the operand whose gradient is wanted, only the shape is read.
  const at::Tensor unread = channels_first(at::empty(shape, first.options()));
  const bool of_input = prim == Prim::ConvolutionInputGradient;
  const auto [input, weight, bias] = at::convolution_backward(
      a, of_input ? unread : b, of_input ? b : unread, std::nullopt, setting(0), setting(1),
      setting(2), false, none, attrs[0], {of_input, !of_input, false});
  return (of_input ? input : weight).movedim(1, -1);
}

class TorchLibrary final : public cpu::Library {
 public:
  Memory run(Prim prim, DType dtype, ArrayRef<int> attrs, ArrayRef<cpu::StridedData> operands,
             ArrayRef<int64_t> shape) override {
    // No mode, autocast or profiler may run here: they could take Python's lock under the graph's.
    const c10::impl::ForceDispatchKeyGuard plain(
        c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
        c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset);
    const at::DisableRecordFunctionGuard unrecorded;
    const auto tensor = [&](const cpu::StridedData& operand) {
      return at::from_blob(const_cast<void*>(operand.data), to_torch(operand.shape),
                           to_torch(operand.strides), to_scalar_type(dtype));
    };
    try {
      const at::Tensor first = tensor(operands[0]);
      const at::Tensor second = tensor(operands[1]);
      const auto result = std::make_shared<at::Tensor>(
          (prim == Prim::MatMul ? at::matmul(first, second)
                                : convolve(prim, attrs, first, second, to_torch(shape)))
              .contiguous());
      return {result, result->data_ptr()};
    } catch (const c10::Error& error) {
      throw Error(ErrorKind::Runtime, error.what_without_backtrace());
    }
  }
};

}  // namespace

ThreadPool& torch_thread_pool() {
  static auto* pool = new TorchThreadPool();
  return *pool;
}

cpu::Library& torch_library() {
  static auto* library = new TorchLibrary();
  return *library;
}

}  // namespace bellows
