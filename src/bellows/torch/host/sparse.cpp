#include "bellows/torch/host/sparse.h"

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include "bellows/torch/host/fallback.h"
#include "bellows/torch/host/placeholders.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/boxed.h"
#include "bellows/torch/tensor/tensor.h"
#include "bellows/torch/tensor/thread_state.h"

namespace bellows {
namespace {

using c10::DispatchKey;

at::SparseTensorImpl& sparse_impl(const at::Tensor& sparse) {
  return *static_cast<at::SparseTensorImpl*>(sparse.unsafeGetTensorImpl());
}

at::SparseCsrTensorImpl& compressed_impl(const at::Tensor& sparse) {
  return *static_cast<at::SparseCsrTensorImpl*>(sparse.unsafeGetTensorImpl());
}

// Their stock kernels only handle the parts as tensors, on whichever device those are.
bool is_structural(const c10::OperatorHandle& op) {
  constexpr std::string_view kNames[] = {"_coalesced_",
                                         "_dimI",
                                         "_dimV",
                                         "_indices",
                                         "_nnz",
                                         "_sparse_coo_tensor_with_dims",
                                         "_sparse_coo_tensor_with_dims_and_tensors",
                                         "_values",
                                         "ccol_indices",
                                         "clone",
                                         "col_indices",
                                         "copy_",
                                         "copy_sparse_to_sparse_",
                                         "crow_indices",
                                         "dense_dim",
                                         "empty",
                                         "empty_like",
                                         "indices",
                                         "is_coalesced",
                                         "resize_",
                                         "resize_as_sparse_",
                                         "row_indices",
                                         "sparse_dim",
                                         "sparse_resize_",
                                         "sparse_resize_and_clear_",
                                         "values",
                                         "zero_"};
  return llvm::is_contained(kNames, op.schema().name().substr(op.schema().name().rfind(':') + 1));
}

template <DispatchKey HostKey>
void run_structural(const c10::OperatorHandle& op, Stack* stack) {
  prepare_thread();
  const size_t count = op.schema().arguments().size();
  force_numbers(*stack, count);
  for (const c10::IValue& value : arguments_of(op, *stack)) {
    if (value.isTensor()) with_graph([&] { make_static(*value.unsafeToTensorImpl()); });
  }
  op.redispatchBoxed(c10::DispatchKeySet(HostKey), stack);
}

void run_arithmetic(const c10::OperatorHandle& op, Stack* stack) {
  if (!resolve_placeholders(op, stack)) run_fallback(op, stack);
}

template <DispatchKey HostKey>
void register_layout(DispatchKey key) {
  using c10::KernelFunction;
  for_each_operator([&](const c10::OperatorHandle& op) {
    if (!op.hasKernelForDispatchKey(HostKey) || op.hasKernelForDispatchKey(key)) return;
    auto kernel = is_structural(op)
                      ? KernelFunction::makeFromBoxedFunction<run_structural<HostKey>>()
                      : KernelFunction::makeFromBoxedFunction<run_arithmetic>();
    register_kernel(op.operator_name(), key, std::move(kernel));
  });
  register_default_kernel(key, KernelFunction::makeFromBoxedFunction<run_arithmetic>());
}

}  // namespace

void register_sparse_operators() {
  register_layout<DispatchKey::SparseCPU>(DispatchKey::SparsePrivateUse1);
  register_layout<DispatchKey::SparseCsrCPU>(DispatchKey::SparseCsrPrivateUse1);
  // A composite that `torch.load` calls, and that ends in a kernel of only some devices.
  for (const DispatchKey key : {DispatchKey::AutogradPrivateUse1, DispatchKey::PrivateUse1}) {
    register_kernel({"aten::_validate_sparse_coo_tensor_args", ""}, key,
                    c10::KernelFunction::makeFromBoxedFunction<run_fallback>());
  }
}

bool is_sparse(const at::Tensor& tensor) {
  return tensor.is_sparse() || tensor.unsafeGetTensorImpl()->is_sparse_compressed();
}

SparseParts parts_of(const at::Tensor& sparse) {
  if (sparse.is_sparse()) return {sparse_impl(sparse).indices(), sparse_impl(sparse).values()};
  const at::SparseCsrTensorImpl& impl = compressed_impl(sparse);
  return {impl.compressed_indices(), impl.plain_indices(), impl.values()};
}

void set_parts(const at::Tensor& sparse, const SparseParts& parts, const at::Tensor& like) {
  c10::TensorImpl& impl = *sparse.unsafeGetTensorImpl();
  const bool was_allowed = impl.allow_tensor_metadata_change();
  impl.set_allow_tensor_metadata_change(true);
  if (sparse.is_sparse()) {
    const at::SparseTensorImpl& model = sparse_impl(like);
    sparse_impl(sparse).raw_resize_(model.sparse_dim(), model.dense_dim(), like.sizes());
    sparse_impl(sparse).set_indices_and_values_unsafe(parts[0], parts[1]);
    sparse_impl(sparse).set_coalesced(model.coalesced());
  } else {
    compressed_impl(sparse).set_member_tensors(parts[0], parts[1], parts[2], like.sizes());
  }
  impl.set_allow_tensor_metadata_change(was_allowed);
}

at::Tensor sparse_over(const SparseParts& parts, const at::Tensor& like) {
  const c10::Device device = parts.back().device();
  const c10::DispatchKeySet keys(
      c10::computeDispatchKey(like.scalar_type(), like.layout(), device));
  at::Tensor sparse = like.is_sparse()
                          ? at::detail::make_tensor<at::SparseTensorImpl>(keys, like.dtype())
                          : at::detail::make_tensor<at::SparseCsrTensorImpl>(
                                keys, device, like.layout(), like.dtype());
  set_parts(sparse, parts, like);
  return sparse;
}

}  // namespace bellows
