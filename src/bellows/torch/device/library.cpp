#include "bellows/torch/device/library.h"

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/native/CPUBlas.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/matmul.h>
#include <ATen/record_function.h>

#include "bellows/backends/cpu/native/tile_product.h"
#include "bellows/backends/cpu/target/host.h"
#include "bellows/torch/tensor/boundary.h"

namespace bellows {
namespace {

c10::IntArrayRef to_torch(ArrayRef<int64_t> numbers) { return {numbers.data(), numbers.size()}; }

at::Tensor convolve(Prim prim, const ConvolutionAttrs& attrs, const at::Tensor& first,
                    const at::Tensor& second, c10::IntArrayRef shape) {
  const size_t spatial = shape.size() - 2;
  // In one dimension the library would transpose to channels first and back.
  if (spatial == 1) {
    const ConvolutionAttrs planar{
        attrs.groups, {1, attrs.strides[0]}, {0, attrs.padding[0]}, {1, attrs.dilations[0]}};
    return convolve(prim, planar, first.unsqueeze(1), second.unsqueeze(1),
                    {shape[0], 1, shape[1], shape[2]})
        .squeeze(1);
  }
  const std::vector<int64_t> strides(attrs.strides.begin(), attrs.strides.end());
  const std::vector<int64_t> padding(attrs.padding.begin(), attrs.padding.end());
  const std::vector<int64_t> dilations(attrs.dilations.begin(), attrs.dilations.end());
  const auto channels_first = [](const at::Tensor& tensor) { return tensor.movedim(-1, 1); };
  const std::vector<int64_t> none(spatial);
  const at::Tensor a = channels_first(first);
  const at::Tensor b = channels_first(second);
  if (prim == Prim::Convolution) {
    return at::convolution(a, b, std::nullopt, strides, padding, dilations, false, none,
                           attrs.groups)
        .movedim(1, -1);
  }
  // Of the operand whose gradient is wanted, only the shape is read.
  const at::Tensor unread = channels_first(at::empty(shape, first.options()));
  const bool of_input = prim == Prim::ConvolutionInputGradient;
  const auto [input, weight, bias] = at::convolution_backward(
      a, of_input ? unread : b, of_input ? b : unread, std::nullopt, strides, padding, dilations,
      false, none, attrs.groups, {of_input, !of_input, false});
  return (of_input ? input : weight).movedim(1, -1);
}

class TorchTiles final : public cpu::TileKernel {
 public:
  void multiply(int64_t depth, const uint16_t* left, const uint16_t* right, float* sums,
                bool accumulate) const override {
    at::native::cpublas::brgemm(kRows, kColumns, depth, kLeftStride, kColumns, kColumns, accumulate,
                                reinterpret_cast<const at::BFloat16*>(left),
                                reinterpret_cast<const at::BFloat16*>(right), sums);
  }

  void release() const override { at::native::cpublas::brgemm_release(); }

  // What the kernel takes depends on how libtorch was built and is set up, and it cannot be asked.
  bool works() const {
    try {
      return cpu::gives_right_products(*this);
    } catch (const std::exception&) {
      return false;
    }
  }
};

class TorchLibrary final : public cpu::Library {
 public:
  Memory run(Prim prim, DType dtype, const Attrs& attrs, ArrayRef<cpu::StridedData> operands,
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
      const at::Tensor result = (prim == Prim::MatMul ? at::matmul(first, second)
                                                      : convolve(prim, attrs.as<ConvolutionAttrs>(),
                                                                 first, second, to_torch(shape)))
                                    .contiguous();
      return {result.data_ptr(), [owner = result](void* /*data*/) mutable { owner.reset(); }};
    } catch (const c10::Error& error) {
      throw Error(ErrorKind::Runtime, error.what_without_backtrace());
    }
  }

  const cpu::TileKernel* tile_kernel() override {
    if (!cpu::has_bfloat16_products() || !at::globalContext().userEnabledMkldnn()) return nullptr;
    static const TorchTiles tiles;
    static const bool works = tiles.works();
    return works ? &tiles : nullptr;
  }
};

}  // namespace

cpu::Library& torch_library() {
  static auto* library = new TorchLibrary();
  return *library;
}

}  // namespace bellows
