#pragma once

#include <cstdint>

namespace bellows::cpu {

/// Writes the result of `Prim::Suppress` for dense [count, 4] boxes. For float and double.
template <typename T>
void suppress(const T* boxes, int64_t count, T threshold, uint8_t* survives);

}  // namespace bellows::cpu
