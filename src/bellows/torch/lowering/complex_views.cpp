#include "bellows/torch/lowering/complex_views.h"

#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/complex.h"
#include "bellows/torch/tensor/tensor.h"

namespace bellows {
namespace {

// Nothing if eager might refuse.
using Rule = std::optional<Geometry> (*)(const c10::TensorImpl& self, Geometry geometry);

std::optional<Geometry> to_reals(const c10::TensorImpl& self, Geometry geometry) {
  if (!part_type(self.dtype().toScalarType()) || self.is_conj()) return std::nullopt;
  return as_pairs(std::move(geometry));
}

std::optional<Geometry> to_complex(const c10::TensorImpl& self, Geometry geometry) {
  const auto dtype = to_dtype(self.dtype().toScalarType());
  if ((dtype != DType::F32 && dtype != DType::F64) || geometry.rank() == 0 ||
      !surely_equal(geometry.sizes.pop_back_val(), 2) || geometry.strides.pop_back_val() != 1) {
    return std::nullopt;
  }
  const auto halve = [](Size& size) {
    const auto half = exact_quotient(size, 2);
    size = half.value_or(0);
    return half.has_value();
  };
  if (!std::ranges::all_of(geometry.strides, halve) || !halve(geometry.offset)) return std::nullopt;
  return geometry;
}

// The stock kernels of `_conj` and `_neg_view` only call `alias`, and set a bit.
void run_stock(const c10::OperatorHandle& op, Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

template <Rule Apply>
void change_dtype(const c10::OperatorHandle& op, Stack* stack) {
  const at::Tensor self = stack->back().toTensor();
  c10::TensorImpl& impl = impl_of(self);
  if (!symbolic_geometry(impl)) return run_stock(op, stack);
  const auto geometry = with_graph([&] { return Apply(impl, geometry_of(impl)); });
  if (!geometry) {
    with_graph([&] { make_static(impl); });
    return run_stock(op, stack);
  }
  c10::Storage storage = self.storage();
  const at::Tensor view = with_graph([&] { return view_of(impl, std::move(storage), *geometry); });
  const c10::ScalarType type = self.is_complex() ? c10::toRealValueType(self.scalar_type())
                                                 : c10::toComplexType(self.scalar_type());
  impl_of(view).set_storage_and_dtype(self.storage(), c10::scalarTypeToTypeMeta(type));
  stack->back() = view;
}

}  // namespace

BoxedFunction find_complex_view(std::string_view name) {
  if (name == "view_as_real") return change_dtype<to_reals>;
  if (name == "view_as_complex") return change_dtype<to_complex>;
  return name == "_conj" || name == "_neg_view" ? run_stock : nullptr;
}

}  // namespace bellows
