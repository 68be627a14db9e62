#include "bellows/torch/tensor/tensor_trace.h"

#include "bellows/torch/tensor/storage.h"

namespace bellows {

// A second strong reference may take Python's lock, so this one is only borrowed.
WeakStorage weak_reference(const c10::StorageImpl& storage) {
  auto borrowed =
      c10::intrusive_ptr<c10::StorageImpl>::reclaim(const_cast<c10::StorageImpl*>(&storage));
  WeakStorage weak(borrowed);
  borrowed.release();
  return weak;
}

void TensorTrace::meet(const c10::StorageImpl& storage, Cell& cell, std::optional<DType> dtype) {
  if (const auto [place, is_new] = places_.try_emplace(&cell, -1); !is_new) {
    if (place->second >= 0) abandon_if_overwritten(cell);
    return;
  }
  if (cell.value() && !cell.value()->is_computed()) {
    return abandon("it uses a tensor that is not ready", false);
  }
  if (!cell.value() || (dtype && byte_size(*dtype) != byte_size(cell.value().dtype()))) {
    reinterpret(storage, dtype.value_or(DType::U8));
  }
  Shape shape;
  for (const Size& size : cell.value().shape()) shape.push_back(with_known_values(size));
  add_source(storage, cell, cell.value().dtype(), shape, false);
}

void TensorTrace::adopt_argument(const c10::StorageImpl& storage, Cell& cell, DType dtype,
                                 ArrayRef<Size> shape) {
  add_source(storage, cell, dtype, shape, kind() == Kind::Rehearsal);
  argument_bytes_[&storage] = product(shape) * byte_size(dtype);
}

void TensorTrace::add_source(const c10::StorageImpl& storage, Cell& cell, DType dtype,
                             ArrayRef<Size> shape, bool is_placeholder) {
  places_[&cell] = adopt(cell, dtype, shape, is_placeholder);
  storages_.push_back(weak_reference(storage));
}

int TensorTrace::source_of(const Cell& cell) const {
  const auto found = places_.find(&cell);
  return found == places_.end() ? -1 : found->second;
}

const Size* TensorTrace::bytes_of(const c10::StorageImpl& storage) const {
  const auto found = argument_bytes_.find(&storage);
  return found == argument_bytes_.end() ? nullptr : &found->second;
}

}  // namespace bellows
