#include "bellows/torch/composites/composites.h"

#include "bellows/torch/composites/broadcasting.h"
#include "bellows/torch/composites/families.h"
#include "bellows/torch/composites/sequences.h"
#include "bellows/torch/composites/sparse.h"
#include "bellows/torch/tensor/boundary.h"

namespace bellows {
namespace {

using at::Tensor;

// Says whether `self.data = from` may work. It does between the CPU and the device, which keeps
// tied weights tied in `Module.to`. The copy knows only plain sizes.
bool can_take_data(const Tensor& self, const Tensor& from) {
  with_graph([&] { make_static(*from.unsafeGetTensorImpl()); });
  const auto is_plain = [](const Tensor& tensor) {
    return (tensor.is_cpu() || tensor.is_privateuseone()) && tensor.layout() == c10::kStrided &&
           !tensor.is_quantized() && !tensor.is_nested();
  };
  return (is_plain(self) && is_plain(from)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

}  // namespace

void register_composites() {
  register_sparse_composites();
  for (const c10::DispatchKey key :
       {c10::DispatchKey::AutogradPrivateUse1, c10::DispatchKey::PrivateUse1}) {
    auto& library = *new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
    if (key == c10::DispatchKey::AutogradPrivateUse1) register_gradient_composites(library);
    register_attention_composites(library);
    register_broadcasting_composites(library);
    register_layer_composites(library);
    register_loss_composites(library);
    register_product_composites(library);
    register_sequence_composites(library);
    library.impl("_has_compatible_shallow_copy_type", TORCH_FN(can_take_data));
  }
  register_encoder_composites();
  register_nested_composites();
}

}  // namespace bellows
