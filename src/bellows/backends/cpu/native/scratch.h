#pragma once

#include <cstdint>

#include "bellows/support/memory/memory.h"

namespace bellows::cpu {

/// Uninitialized bytes for one scope, aligned to 64. They come from a stack of fixed size that
/// each thread keeps, or from `allocate` when that is full.
class ScratchBytes {
 public:
  explicit ScratchBytes(int64_t bytes);
  ~ScratchBytes();
  ScratchBytes(const ScratchBytes&) = delete;
  ScratchBytes& operator=(const ScratchBytes&) = delete;

  void* data() const { return data_; }

 private:
  void* data_ = nullptr;
  int64_t stacked_bytes_ = 0;
  Memory overflow_;
};

template <typename T>
class Scratch {
 public:
  explicit Scratch(int64_t count) : bytes_(count * static_cast<int64_t>(sizeof(T))) {}

  /// Null for a count of zero.
  T* data() const { return static_cast<T*>(bytes_.data()); }

 private:
  ScratchBytes bytes_;
};

}  // namespace bellows::cpu
