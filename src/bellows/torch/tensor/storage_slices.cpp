#include "bellows/torch/tensor/storage_slices.h"

namespace bellows {
namespace {

void delete_slice(void* context) { delete static_cast<StorageSlice*>(context); }

}  // namespace

void mark_as_slice(const c10::Storage& part, const c10::Storage& source) {
  const StorageSlice* outer = as_slice(source);
  auto* slice = new StorageSlice(outer ? *outer : StorageSlice{source});
  slice->start += static_cast<const char*>(part.data()) - static_cast<const char*>(source.data());
  part.set_data_ptr_noswap({part.mutable_data(), slice, delete_slice, part.device()});
}

const StorageSlice* as_slice(const c10::Storage& storage) {
  return storage.data_ptr().cast_context<StorageSlice>(delete_slice);
}

}  // namespace bellows
