#include "bellows/backends/cpu/native/partials.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "bellows/loops/nest.h"
#include "bellows/support/error.h"

namespace bellows::cpu {
namespace {

template <typename T>
void combine(void* total_data, const void* partial_data, int64_t count, Combiner combiner) {
  // Integers wrap.
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  T* __restrict total = static_cast<T*>(total_data);
  const T* __restrict partial = static_cast<const T*>(partial_data);
  const auto apply = [&](auto function) {
    // A fixed inner length is what lets the compiler use vectors at -O2.
    constexpr int kChunk = 16;
    int64_t i = 0;
    for (; i + kChunk <= count; i += kChunk) {
      T chunk[kChunk];
      for (int j = 0; j < kChunk; ++j)
        chunk[j] = static_cast<T>(function(total[i + j], partial[i + j]));
      std::memcpy(total + i, chunk, sizeof(chunk));
    }
    for (; i < count; ++i) total[i] = static_cast<T>(function(total[i], partial[i]));
  };
  // NOLINTBEGIN(misc-redundant-expression): `a != a` finds NaN.
  if (combiner == Combiner::Sum) apply([](T a, T b) { return Wide(a) + Wide(b); });
  if (combiner == Combiner::Product) apply([](T a, T b) { return Wide(a) * Wide(b); });
  if (combiner == Combiner::Max) apply([](T a, T b) { return a > b || a != a ? a : b; });
  if (combiner == Combiner::Min) apply([](T a, T b) { return a < b || a != a ? a : b; });
  // NOLINTEND(misc-redundant-expression)
}

}  // namespace

void fill_with_identity(void* partial, int64_t count, DType dtype, Combiner combiner) {
  const Bits identity = identity_of(combiner, dtype);
  const int size = byte_size(dtype);
  if (identity == 0) {
    std::memset(partial, 0, count * size);
    return;
  }
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(static_cast<char*>(partial) + i * size, &identity, size);
}

void combine_into(void* total, const void* partial, int64_t count, DType dtype, Combiner combiner) {
  switch (dtype) {
    case DType::Bool:
    case DType::U8:
      return combine<uint8_t>(total, partial, count, combiner);
    case DType::I8:
      return combine<int8_t>(total, partial, count, combiner);
    case DType::I16:
      return combine<int16_t>(total, partial, count, combiner);
    case DType::I32:
      return combine<int32_t>(total, partial, count, combiner);
    case DType::I64:
      return combine<int64_t>(total, partial, count, combiner);
    case DType::F32:
      return combine<float>(total, partial, count, combiner);
    case DType::F64:
      return combine<double>(total, partial, count, combiner);
    case DType::F16:
    case DType::BF16:
      ensure(false, "a narrow float was reduced");
  }
}

void narrow_to_float(float* result, const double* total, int64_t count) {
  std::transform(total, total + count, result, [](double x) { return static_cast<float>(x); });
}

}  // namespace bellows::cpu
