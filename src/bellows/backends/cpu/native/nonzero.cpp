#include "bellows/backends/cpu/native/nonzero.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "bellows/support/error.h"
#include "bellows/support/threads.h"

namespace bellows::cpu {
namespace {

constexpr int64_t kWordBits = 64;

/// So many positions stay in the first cache while they are split into coordinates.
constexpr int64_t kChunk = 2048;
/// A shorter part of the mask is not worth a thread.
constexpr int64_t kLeastPart = 1 << 16;

/// One bit for each of 8 bytes.
uint64_t gather_byte(const uint8_t* bytes) {
  static_assert(std::endian::native == std::endian::little);
  uint64_t eight = 0;
  std::memcpy(&eight, bytes, 8);
  // The product has the low bit of byte j at bit 56 + j.
  return eight * 0x0102040810204080 >> 56;
}

uint64_t gather_word(const uint8_t* bytes) {
  uint64_t bits = 0;
#pragma GCC unroll 8
  for (int i = 0; i < kWordBits; i += 8) bits |= gather_byte(bytes + i) << i;
  return bits;
}

using Offset = uint16_t;
using EightOffsets = Offset __attribute__((vector_size(16)));

/// For each byte, the places of its ones and their count.
struct OnesOfBytes {
  Offset places[256][8] = {};
  uint8_t counts[256] = {};
};

constexpr OnesOfBytes kOnes = [] {
  OnesOfBytes ones;
  for (int byte = 0; byte < 256; ++byte) {
    for (Offset bit = 0; bit < 8; ++bit) {
      if (byte >> bit & 1) ones.places[byte][ones.counts[byte]++] = bit;
    }
  }
  return ones;
}();

/// Lists the offsets of the ones, and returns their count. A dense mask takes no branch that
/// depends on its values, and a sparse one mispredicts at most once in a word.
int64_t find_ones(const uint8_t* mask, int64_t size, bool dense, Offset* offsets) {
  Offset* next = offsets;
  int64_t start = 0;
  if (dense) {
    for (EightOffsets base = {}; start + 8 <= size; start += 8, base += 8) {
      const uint64_t byte = gather_byte(mask + start);
      EightOffsets places;
      std::memcpy(&places, kOnes.places[byte], sizeof places);
      places += base;
      std::memcpy(next, &places, sizeof places);
      next += kOnes.counts[byte];
    }
  }
  for (; start + kWordBits <= size; start += kWordBits) {
    for (uint64_t bits = gather_word(mask + start); bits != 0; bits &= bits - 1) {
      *next++ = static_cast<Offset>(start + std::countr_zero(bits));
    }
  }
  for (; start < size; ++start) {
    *next = static_cast<Offset>(start);
    next += mask[start] != 0;
  }
  return next - offsets;
}

/// Divides the positions by `extent` in place, through its reciprocal.
void split_off(int64_t* positions, int64_t count, uint64_t extent, int64_t* remainders) {
  const uint64_t reciprocal = UINT64_MAX / extent;
  for (int64_t i = 0; i < count; ++i) {
    // The reciprocal is short by at most 1 in 2^64, which the added 1 makes up for as long as
    // position * extent fits in 64 bits. Past that the quotient may be short by one.
    const auto position = static_cast<uint64_t>(positions[i]);
    auto quotient = static_cast<uint64_t>(__uint128_t{position + 1} * reciprocal >> 64);
    uint64_t remainder = position - quotient * extent;
    if (remainder >= extent) [[unlikely]] {
      remainder -= extent;
      ++quotient;
    }
    positions[i] = static_cast<int64_t>(quotient);
    remainders[i] = static_cast<int64_t>(remainder);
  }
}

int64_t count_ones(const uint8_t* mask, int64_t size) {
  constexpr int kBlock = 128;  // Its count fits in a byte.
  int64_t count = 0;
  int64_t start = 0;
  for (; start + kBlock <= size; start += kBlock) {
    uint8_t ones = 0;
    for (int i = 0; i < kBlock; ++i) ones += mask[start + i];
    count += ones;
  }
  return std::accumulate(mask + start, mask + size, count);
}

}  // namespace

void nonzero(const uint8_t* mask, ArrayRef<int64_t> shape, int64_t count, int64_t* coordinates) {
  int64_t size = 1;
  for (const int64_t extent : shape) size *= extent;
  const bool dense = count > size / 256;
  const auto parts = static_cast<int>(std::clamp<int64_t>(size / kLeastPart, 1, thread_count()));
  const auto start_of = [&](int part) { return size * part / parts; };
  // The ones before each part.
  SmallVector<int64_t, 16> before(parts + 1);
  run_tasks(parts - 1, [&](int part) {
    before[part + 1] = count_ones(mask + start_of(part), start_of(part + 1) - start_of(part));
  });
  std::partial_sum(before.begin(), before.end(), before.begin());
  ensure(before[parts] <= count, "nonzero: the mask has more than ", count, " ones");
  before[parts] = count;

  run_tasks(parts, [&](int part) {
    Offset offsets[kChunk];
    const int64_t end = start_of(part + 1);
    const int64_t last = before[part + 1];
    int64_t written = before[part];
    for (int64_t begin = start_of(part); begin < end && written < last; begin += kChunk) {
      const int64_t found = find_ones(mask + begin, std::min(kChunk, end - begin), dense, offsets);
      ensure(written + found <= last, "nonzero: the mask has more than ", count, " ones");
      int64_t* positions = coordinates + written;
      for (int64_t i = 0; i < found; ++i) positions[i] = begin + offsets[i];
      for (int dim = count_of(shape) - 1; dim > 0; --dim) {
        split_off(positions, found, shape[dim], coordinates + dim * count + written);
      }
      written += found;
    }
    ensure(written == last, "nonzero: the mask has ", written, " ones, not ", count);
  });
}

}  // namespace bellows::cpu
