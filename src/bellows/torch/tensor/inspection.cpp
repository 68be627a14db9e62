#include "bellows/torch/tensor/inspection.h"

#include <algorithm>

#include "bellows/ir/graph/expression.h"
#include "bellows/ir/size/polynomial.h"
#include "bellows/runtime/runtime.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/tensor.h"

namespace bellows {

std::string bounded_shape(const at::TensorBase& tensor) {
  const auto dtype = to_dtype(tensor.scalar_type());
  std::string result(dtype ? name_of(*dtype) : c10::getDtypeNames(tensor.scalar_type()).first);
  const char* separator = "";
  result += "[";
  for (const Size& size : geometry_of(*tensor.unsafeGetTensorImpl()).sizes) {
    const Size shown = runtime().options.symbolic_sizes ? size : with_known_values(size);
    const int64_t bound = shown_bound(shown);
    result += std::exchange(separator, ",");
    result += bound == kUnbounded ? "?" : text(shown.is_static() ? "" : "<=", bound);
  }
  return result + "]";
}

Linearized pending_work(ArrayRef<const c10::TensorImpl*> tensors) {
  std::vector<Value> values;
  for (const c10::TensorImpl* tensor : tensors) {
    if (!is_on_device(*tensor) || !to_dtype(tensor->dtype().toScalarType())) {
      fail(ErrorKind::Value, "only a tensor on ", the_device(), " with a real dtype has a graph");
    }
    // A node of its own, so that even a computed or repeated tensor is an output.
    const Value value = read(*tensor);
    values.push_back(make_node(Prim::Permute, value.dtype(), value.shape(), {value},
                               PermuteAttrs{dims_between(0, value.rank())}));
  }
  return linearize(values, Keep::OnlyRoots);
}

}  // namespace bellows
