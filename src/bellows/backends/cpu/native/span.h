#pragma once

#include <cstdint>

namespace bellows::cpu {

/// From `begin` up to, and without, `end`.
struct Span {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
};

}  // namespace bellows::cpu
