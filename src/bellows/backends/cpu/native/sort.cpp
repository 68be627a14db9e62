#include "bellows/backends/cpu/native/sort.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <type_traits>

#include "bellows/backends/cpu/native/scratch.h"
#include "bellows/support/error.h"

// Values become unsigned keys that ascend in the wanted order. An entry holds a key above its
// position, so entries never tie, and any way of ordering them is stable.

namespace bellows::cpu {
namespace {

template <typename Key>
using Entry = std::conditional_t<sizeof(Key) == 4, uint64_t, __uint128_t>;

template <typename Key>
constexpr int kKeyBits = 8 * sizeof(Key);

template <typename Key>
Entry<Key> make_entry(Key key, int64_t position) {
  return Entry<Key>{key} << kKeyBits<Key> | static_cast<uint64_t>(position);
}

template <typename Key>
Key key_of(Entry<Key> entry) {
  return static_cast<Key>(entry >> kKeyBits<Key>);
}

template <typename Key>
int64_t position_of(Entry<Key> entry) {
  return static_cast<int64_t>(static_cast<Key>(entry));
}

template <typename T>
auto ascending_key(T value) {
  using Key = std::conditional_t<sizeof(T) <= 4, uint32_t, uint64_t>;
  using Signed = std::make_signed_t<Key>;
  constexpr Key kSign = Key{1} << (kKeyBits<Key> - 1);
  if constexpr (std::is_floating_point_v<T>) {
    constexpr auto kInfinity = std::bit_cast<Signed>(std::numeric_limits<T>::infinity());
    const auto bits = std::bit_cast<Signed>(value);
    const Signed magnitude = bits & std::numeric_limits<Signed>::max();
    const Signed negative = bits >> (kKeyBits<Key> - 1);
    // Negating the magnitude makes the two zeros equal. Every NaN becomes all ones.
    const Key key = static_cast<Key>((magnitude ^ negative) - negative) ^ kSign;
    return key | -static_cast<Key>(magnitude > kInfinity);
  } else {
    return static_cast<Key>(static_cast<Signed>(value)) ^ kSign;
  }
}

/// Keeps the least entries in registers, and passes each new one through them without a branch.
template <int Kept, typename Key>
void select_few(const Key* keys, int64_t length, int64_t* positions) {
  Entry<Key> least[Kept];
  std::fill_n(least, Kept, ~Entry<Key>{0});
  for (int64_t i = 0; i < length; ++i) {
    Entry<Key> entry = make_entry(keys[i], i);
    for (Entry<Key>& held : least) {
      const Entry<Key> lower = std::min(held, entry);
      entry ^= held ^ lower;
      held = lower;
    }
  }
  for (int i = 0; i < Kept; ++i) positions[i] = position_of<Key>(least[i]);
}

constexpr int kShortRow = 64;

/// Counts the keys that come before each. That is quadratic, but has no branch to mispredict.
template <typename Key>
void sort_by_ranks(const Key* keys, int length, int64_t kept, int64_t* positions) {
  int64_t order[kShortRow];
  for (int i = 0; i < length; ++i) {
    int rank = 0;
    for (int j = 0; j < length; ++j) rank += (keys[j] < keys[i]) | ((keys[j] == keys[i]) & (j < i));
    order[rank] = i;
  }
  std::copy_n(order, kept, positions);
}

/// Collects the entries below a bound, and lowers the bound whenever the collection is full.
template <typename Key>
void select_least(const Key* keys, int64_t length, int64_t kept, int64_t* positions) {
  constexpr int64_t kBlock = 32;
  const int64_t full = 2 * kept;
  const Scratch<Entry<Key>> scratch(full + kBlock);
  Entry<Key>* entries = scratch.data();
  Key bound = 0;
  int64_t count = 0;
  const auto prune = [&] {
    std::nth_element(entries, entries + kept - 1, entries + count);
    bound = key_of<Key>(entries[kept - 1]);
    count = kept;
  };
  for (; count < kept; ++count) entries[count] = make_entry(keys[count], count);
  prune();
  for (int64_t start = kept; start < length; start += kBlock) {
    const int64_t end = std::min(length, start + kBlock);
    if (end - start == kBlock) {
      int below = 0;
#pragma GCC unroll 1  // Unrolled first, the loop would not be vectorized.
      for (int64_t i = 0; i < kBlock; ++i) below += keys[start + i] < bound;
      if (below == 0) continue;
    }
    for (int64_t i = start; i < end; ++i) {
      entries[count] = make_entry(keys[i], i);
      count += keys[i] < bound;
    }
    if (count >= full) prune();
  }
  prune();
  std::sort(entries, entries + kept);
  for (int64_t i = 0; i < kept; ++i) positions[i] = position_of<Key>(entries[i]);
}

/// The least key, and how many bits the others need above it.
template <typename Key>
std::pair<Key, int> spread_of(const Key* keys, int64_t length) {
  Key least = keys[0];
  Key greatest = keys[0];
  for (int64_t i = 0; i < length; ++i) {
    least = std::min(least, keys[i]);
    greatest = std::max(greatest, keys[i]);
  }
  return {least, std::max<int>(1, std::bit_width(greatest - least))};
}

/// Sorts by the lowest digit first, and only by the bits in which the keys differ.
template <typename Key>
void sort_by_digits(const Key* keys, int64_t length, int64_t kept, int64_t* positions) {
  const auto [least, bits] = spread_of(keys, length);
  const int widest_digit = length < 2048 ? 8 : 11;
  const int passes = (bits + widest_digit - 1) / widest_digit;
  const int digit_bits = (bits + passes - 1) / passes;
  const int64_t digits = int64_t{1} << digit_bits;

  const Scratch<int64_t> counts(digits);
  const Scratch<Entry<Key>> buffers(std::min(passes - 1, 2) * length);
  int64_t* starts = counts.data();
  for (int pass = 0; pass < passes; ++pass) {
    const auto digit_of = [=, least = least](Entry<Key> entry) {
      return (key_of<Key>(entry) - least) >> (pass * digit_bits) & (digits - 1);
    };
    const auto distribute = [&](auto entry_at) {
      std::fill_n(starts, digits, 0);
      for (int64_t i = 0; i < length; ++i) ++starts[digit_of(make_entry(keys[i], 0))];
      std::exclusive_scan(starts, starts + digits, starts, int64_t{0});
      Entry<Key>* target = pass + 1 < passes ? buffers.data() + pass % 2 * length : nullptr;
      for (int64_t i = 0; i < length; ++i) {
        const Entry<Key> entry = entry_at(i);
        const int64_t place = starts[digit_of(entry)]++;
        if (target) {
          target[place] = entry;
        } else if (place < kept) {
          positions[place] = position_of<Key>(entry);
        }
      }
    };
    if (pass == 0) {
      distribute([&](int64_t i) { return make_entry(keys[i], i); });
    } else {
      const Entry<Key>* source = buffers.data() + (pass - 1) % 2 * length;
      distribute([&](int64_t i) { return source[i]; });
    }
  }
}

/// The position of the key at `place` in sorted order. Only those that share its highest digit need
/// to be compared.
template <typename Key>
int64_t select_one(const Key* keys, int64_t length, int64_t place) {
  const auto [least, bits] = spread_of(keys, length);
  const int digit_bits =
      std::min({bits, 11, static_cast<int>(std::bit_width(uint64_t(length) / 8))});
  const auto digit_of = [=, least = least, shift = bits - std::max(digit_bits, 1)](Key key) {
    return (key - least) >> shift;
  };
  const Scratch<int64_t> scratch(2 << digit_bits);
  int64_t* counts = scratch.data();
  std::fill_n(counts, 2 << digit_bits, 0);
  for (int64_t i = 0; i < length; ++i) ++counts[digit_of(keys[i])];
  Key digit = 0;
  for (; place >= counts[digit]; ++digit) place -= counts[digit];

  const Scratch<Entry<Key>> candidates(counts[digit] + 1);
  Entry<Key>* entries = candidates.data();
  int64_t count = 0;
  for (int64_t i = 0; i < length; ++i) {
    entries[count] = make_entry(keys[i], i);
    count += digit_of(keys[i]) == digit;
  }
  std::nth_element(entries, entries + place, entries + count);
  return position_of<Key>(entries[place]);
}

template <typename Key>
void sort_keys(const Key* keys, int64_t rows, const Sorting& sorting, int64_t* positions) {
  const int64_t length = sorting.length;
  const int64_t kept = sorting.kept;
  for (int64_t row = 0; row < rows; ++row, keys += length, positions += kept) {
    if (kept <= 4 && length <= 4 * kShortRow) {
      if (kept == 1) select_few<1>(keys, length, positions);
      if (kept == 2) select_few<2>(keys, length, positions);
      if (kept == 3) select_few<3>(keys, length, positions);
      if (kept == 4) select_few<4>(keys, length, positions);
    } else if (length <= kShortRow) {
      sort_by_ranks(keys, static_cast<int>(length), kept, positions);
    } else if (kept <= length / 32) {
      select_least(keys, length, kept, positions);
    } else if (sorting.needs_only_last) {
      positions[kept - 1] = select_one(keys, length, kept - 1);
    } else {
      sort_by_digits(keys, length, kept, positions);
    }
  }
}

template <typename T, typename Key = decltype(ascending_key(T{}))>
void sort_values(const void* data, int64_t rows, const Sorting& sorting, int64_t* positions) {
  const int64_t length = sorting.length;
  if constexpr (sizeof(Key) == 4) {
    // Positions need the other half of a wider entry.
    if (length > UINT32_MAX) {
      return sort_values<T, uint64_t>(data, rows, sorting, positions);
    }
  }
  const Key flip = sorting.descending ? ~Key{0} : 0;
  const int64_t batch = std::max<int64_t>(1, 4096 / length);
  const Scratch<Key> scratch(batch * length);
  Key* keys = scratch.data();
  for (int64_t row = 0; row < rows; row += batch) {
    const int64_t count = std::min(batch, rows - row);
    const T* values = static_cast<const T*>(data) + row * length;
    for (int64_t i = 0; i < count * length; ++i) keys[i] = ascending_key(values[i]) ^ flip;
    sort_keys(keys, count, sorting, positions + row * sorting.kept);
  }
}

auto sorter_for(DType dtype) {
  switch (dtype) {
    case DType::Bool:
    case DType::U8:
      return &sort_values<uint8_t>;
    case DType::I8:
      return &sort_values<int8_t>;
    case DType::I16:
      return &sort_values<int16_t>;
    case DType::I32:
      return &sort_values<int32_t>;
    case DType::I64:
      return &sort_values<int64_t>;
    case DType::F32:
      return &sort_values<float>;
    case DType::F64:
      return &sort_values<double>;
    case DType::F16:
    case DType::BF16:
      break;
  }
  fail(ErrorKind::Internal, "arg_sort: ", name_of(dtype), " must be widened first");
}

}  // namespace

void arg_sort(const void* values, DType dtype, int64_t rows, const Sorting& sorting,
              int64_t* positions) {
  ensure(sorting.kept <= sorting.length, "arg_sort: cannot keep ", sorting.kept, " of ",
         sorting.length);
  if (rows == 0 || sorting.kept == 0) return;
  sorter_for(dtype)(values, rows, sorting, positions);
}

}  // namespace bellows::cpu
