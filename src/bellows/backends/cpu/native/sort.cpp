#include "bellows/backends/cpu/native/sort.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <limits>
#include <numeric>
#include <span>
#include <type_traits>
#include <utility>

#include "bellows/backends/cpu/native/scratch.h"
#include "bellows/support/error.h"
#include "bellows/support/rounding.h"
#include "bellows/support/threads.h"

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

constexpr int kWidestDigit = 11;

/// The least of some keys, and how many bits the others need above it.
template <typename Key>
struct Spread {
  Key least;
  int bits;
};

template <typename Key>
Spread<Key> spread_of(int64_t length, auto key_at) {
  Key least = key_at(0);
  Key greatest = least;
  for (int64_t i = 0; i < length; ++i) {
    least = std::min(least, key_at(i));
    greatest = std::max(greatest, key_at(i));
  }
  return {least, static_cast<int>(std::bit_width(greatest - least))};
}

template <typename Key>
Spread<Key> spread_of(const Key* keys, int64_t length) {
  const auto [least, bits] = spread_of<Key>(length, [=](int64_t i) { return keys[i]; });
  return {least, std::max(bits, 1)};
}

/// Some bits of a key's distance from the least.
template <typename Key>
struct Digit {
  Key least;
  int shift;
  int bits;

  /// At least one bit, or the shift could be the key's whole width.
  static Digit highest(const Spread<Key>& spread, int wanted_bits) {
    const int bits = std::clamp(wanted_bits, 1, kWidestDigit);
    return {spread.least, std::max(spread.bits - bits, 0), std::min(spread.bits, bits)};
  }

  int64_t values() const { return int64_t{1} << bits; }
  int64_t of(Key key) const {
    return static_cast<int64_t>((key - least) >> shift) & (values() - 1);
  }
};

/// Calls `put(place, entry)` for each entry, with its place in a stable order by the digit. Leaves
/// in `ends` where each value of the digit ends.
template <typename Key>
void distribute(int64_t length, Digit<Key> digit, int64_t* ends, auto entry_at, auto put) {
  std::fill_n(ends, digit.values(), 0);
  for (int64_t i = 0; i < length; ++i) ++ends[digit.of(key_of<Key>(entry_at(i)))];
  std::exclusive_scan(ends, ends + digit.values(), ends, int64_t{0});
  for (int64_t i = 0; i < length; ++i) {
    const Entry<Key> entry = entry_at(i);
    put(ends[digit.of(key_of<Key>(entry))]++, entry);
  }
}

int widest_digit_for(int64_t length) { return length < 2048 ? 8 : kWidestDigit; }

/// Keys with more digits are better sorted from the highest, of which few tell them all apart.
bool has_few_digits(int bits, int64_t length) {
  return bits <= std::max(32, 3 * widest_digit_for(length));
}

/// Sorts by the lowest digit first, and only by the bits in which the keys differ.
template <typename Key>
void sort_by_digits(int64_t length, Spread<Key> spread, auto entry_at, int64_t kept,
                    int64_t* positions) {
  const int passes = static_cast<int>(divide_up(spread.bits, widest_digit_for(length)));
  const int bits = static_cast<int>(divide_up(spread.bits, passes));
  const Scratch<int64_t> ends(int64_t{1} << bits);
  const Scratch<Entry<Key>> buffers(std::min(passes - 1, 2) * length);
  for (int pass = 0; pass < passes; ++pass) {
    Entry<Key>* target = pass + 1 < passes ? buffers.data() + pass % 2 * length : nullptr;
    const auto put = [=](int64_t place, Entry<Key> entry) {
      if (target) {
        target[place] = entry;
      } else if (place < kept) {
        positions[place] = position_of<Key>(entry);
      }
    };
    const Digit<Key> digit{spread.least, pass * bits, bits};
    if (pass == 0) {
      distribute(length, digit, ends.data(), entry_at, put);
    } else {
      const Entry<Key>* source = buffers.data() + (pass - 1) % 2 * length;
      distribute(length, digit, ends.data(), [=](int64_t i) { return source[i]; }, put);
    }
  }
}

constexpr int64_t kFewEntries = 24;

template <typename Key>
void sort_by_insertion(Entry<Key>* entries, int64_t length, int64_t kept, int64_t* positions) {
  for (int64_t next = 1; next < length; ++next) {
    const Entry<Key> entry = entries[next];
    int64_t place = next;
    for (; place > 0 && entry < entries[place - 1]; --place) entries[place] = entries[place - 1];
    entries[place] = entry;
  }
  for (int64_t i = 0; i < std::min(length, kept); ++i) positions[i] = position_of<Key>(entries[i]);
}

/// Sorts entries whose positions ascend, and may overwrite them. `kept` may exceed the length.
template <typename Key>
void sort_entries(Entry<Key>* entries, int64_t length, int64_t kept, int64_t* positions) {
  if (length <= kFewEntries) return sort_by_insertion<Key>(entries, length, kept, positions);
  const auto entry_at = [=](int64_t i) { return entries[i]; };
  const auto spread = spread_of<Key>(length, [=](int64_t i) { return key_of<Key>(entries[i]); });
  if (spread.bits == 0) return sort_by_insertion<Key>(entries, length, kept, positions);
  const int width = std::min(kWidestDigit, static_cast<int>(std::bit_width(uint64_t(length))) + 1);
  if (spread.bits <= 2 * width && length >= 256) {
    return sort_by_digits(length, spread, entry_at, kept, positions);
  }

  const auto digit = Digit<Key>::highest(spread, width);
  const Scratch<int64_t> ends(digit.values());
  const Scratch<Entry<Key>> grouped(length);
  Entry<Key>* groups = grouped.data();
  distribute(length, digit, ends.data(), entry_at,
             [=](int64_t place, Entry<Key> entry) { groups[place] = entry; });
  // A run of small groups is nearly in order, so one insertion sort finishes it.
  int64_t done = 0;
  int64_t begin = 0;
  for (const int64_t end : std::span(ends.data(), digit.values())) {
    if (end - begin > kFewEntries && begin < kept) {
      sort_by_insertion<Key>(groups + done, begin - done, kept - done, positions + done);
      sort_entries<Key>(groups + begin, end - begin, kept - begin, positions + begin);
      done = end;
    }
    if (begin >= kept) break;
    begin = end;
  }
  if (done < kept)
    sort_by_insertion<Key>(groups + done, begin - done, kept - done, positions + done);
}

/// Groups the keys by their highest digit, so that each group is sorted in cache and by any thread.
template <typename Key>
void sort_by_groups(const Key* keys, int64_t length, Spread<Key> spread, int threads, int64_t kept,
                    int64_t* positions) {
  constexpr int64_t kLeastGroup = 128;
  const auto digit = Digit<Key>::highest(spread, std::bit_width(uint64_t(length / kLeastGroup)));
  const int64_t groups = digit.values();
  const Scratch<int64_t> places(threads * groups);
  const Scratch<Entry<Key>> grouped(length);
  const auto for_each_key = [&](auto visit) {
    run_tasks(threads, [&](int thread) {
      const Digit<Key> own_digit = digit;
      int64_t* own = places.data() + thread * groups;
      for (int64_t i = length * thread / threads, end = length * (thread + 1) / threads; i < end;
           ++i)
        visit(own[own_digit.of(keys[i])], i);
    });
  };
  std::fill_n(places.data(), threads * groups, 0);
  for_each_key([](int64_t& count, int64_t /*i*/) { ++count; });
  for (int64_t group = 0, total = 0; group < groups; ++group) {
    for (int thread = 0; thread < threads; ++thread)
      total += std::exchange(places.data()[thread * groups + group], total);
  }
  for_each_key([keys, entries = grouped.data()](int64_t& place, int64_t i) {
    entries[place++] = make_entry(keys[i], i);
  });

  const int64_t* ends = places.data() + (threads - 1) * groups;
  std::atomic<int64_t> next = 0;
  run_tasks(threads, [&](int /*thread*/) {
    for (int64_t group = next++; group < groups; group = next++) {
      const int64_t begin = group == 0 ? 0 : ends[group - 1];
      if (begin >= kept) return;
      sort_entries<Key>(grouped.data() + begin, ends[group] - begin, kept - begin,
                        positions + begin);
    }
  });
}

template <typename Key>
void sort_row(const Key* keys, int64_t length, int64_t kept, int64_t* positions) {
  const Spread<Key> spread = spread_of(keys, length);
  const bool is_wide = !has_few_digits(spread.bits, length);
  const int64_t least_per_thread = is_wide ? 1 << 12 : 1 << 16;
  const auto threads =
      static_cast<int>(std::clamp<int64_t>(length / least_per_thread, 1, thread_count()));
  if (threads > 1 || is_wide) {
    return sort_by_groups(keys, length, spread, threads, kept, positions);
  }
  sort_by_digits(
      length, spread, [=](int64_t i) { return make_entry(keys[i], i); }, kept, positions);
}

/// The position of the key at `place` in sorted order. Only those that share its highest digit need
/// to be compared.
template <typename Key>
int64_t select_one(const Key* keys, int64_t length, int64_t place) {
  const auto digit =
      Digit<Key>::highest(spread_of(keys, length), std::bit_width(uint64_t(length) / 8));
  const Scratch<int64_t> scratch(digit.values());
  int64_t* counts = scratch.data();
  std::fill_n(counts, digit.values(), 0);
  for (int64_t i = 0; i < length; ++i) ++counts[digit.of(keys[i])];
  int64_t group = 0;
  for (; place >= counts[group]; ++group) place -= counts[group];

  const Scratch<Entry<Key>> candidates(counts[group] + 1);
  Entry<Key>* entries = candidates.data();
  int64_t count = 0;
  for (int64_t i = 0; i < length; ++i) {
    entries[count] = make_entry(keys[i], i);
    count += digit.of(keys[i]) == group;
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
      sort_row(keys, length, kept, positions);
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
