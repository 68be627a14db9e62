#include "bellows/backends/cpu/native/weight_cache.h"

#include "bellows/support/memory/memory.h"

namespace bellows::cpu {

std::shared_ptr<const void> prepare_weight(WeightCache* cache, ArrayRef<int64_t> form,
                                           int64_t floats, FunctionRef<void(float*)> write) {
  if (cache) {
    if (auto kept = cache->find(form, floats, write)) return kept;
  }
  Memory memory = allocate(floats * int64_t{sizeof(float)});
  write(static_cast<float*>(memory.get()));
  return memory;
}

}  // namespace bellows::cpu
