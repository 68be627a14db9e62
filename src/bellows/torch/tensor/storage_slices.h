#pragma once

#include <c10/core/Storage.h>

// `storage[2:5]` has no cell of its own. PyTorch reads and writes a storage through a tensor that
// it sets to it, and such a tensor becomes a view of the whole storage instead. Call without the
// graph's lock.

namespace bellows {

struct StorageSlice {
  c10::Storage whole;
  /// In bytes.
  int64_t start = 0;
};

/// Tells a storage that PyTorch has cut from `source` by its pointer where its bytes are.
void mark_as_slice(const c10::Storage& part, const c10::Storage& source);

/// Null for any other storage.
const StorageSlice* as_slice(const c10::Storage& storage);

}  // namespace bellows
