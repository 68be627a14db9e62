#pragma once

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/STLFunctionalExtras.h>
#include <llvm/ADT/SmallVector.h>

#include <cstdint>

namespace bellows {

// Recording has microseconds to spend, so short lists must not reach the heap.
template <typename T, unsigned N = 4>
using SmallVector = llvm::SmallVector<T, N>;

template <typename T>
using ArrayRef = llvm::ArrayRef<T>;

template <typename Signature>
using FunctionRef = llvm::function_ref<Signature>;

/// Dimension numbers, and other short lists of small integers.
using Dims = SmallVector<int, 6>;

template <typename Container>
int count_of(const Container& container) {
  return static_cast<int>(container.size());
}

}  // namespace bellows
