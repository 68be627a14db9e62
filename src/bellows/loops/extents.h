#pragma once

#include <llvm/ADT/DenseMap.h>

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "bellows/ir/program/program.h"

namespace bellows {

/// A size, stride or offset that is known when a plan runs: an index into its SizeTable.
using Extent = int;

inline constexpr Extent kZero = 0;
inline constexpr Extent kOne = 1;

struct SizeTable {
  struct Entry {
    SizeTerm::Kind kind;
    bool is_symbolic;
    int64_t left;
    int right;
  };
  std::vector<Entry> entries;
  /// Pairs that the plan takes to be equal.
  std::vector<std::pair<Extent, Extent>> guards;
};

/// The values of a SizeTable in one execution.
class SizeValues {
 public:
  SizeValues(const SizeTable& table, ArrayRef<int64_t> slots);

  bool guards_hold() const;
  void define_symbol(Extent symbol, int64_t value);
  /// The symbols in it must have been defined. Not thread-safe.
  int64_t operator[](Extent extent) { return is_known_[extent] ? values_[extent] : derive(extent); }

 private:
  int64_t derive(Extent extent);

  const SizeTable& table_;
  std::vector<int64_t> values_;
  std::vector<uint8_t> is_known_;
};

/// Arithmetic on sizes while planning. Questions are answered from samples of the side table, with
/// an arbitrary number in place of each symbol, and every "yes" leaves a guard. A plan whose guard
/// fails is made again with one more sample, so what was seen to change is never assumed again.
class Extents {
 public:
  Extents(const Program& program, ArrayRef<std::vector<int64_t>> samples);

  Extent of(int size_term) const { return of_term_[size_term]; }
  SmallVector<Extent> shape_of(const Instruction& instruction) const;
  Extent numel_of(const Instruction& instruction) { return product(shape_of(instruction)); }

  Extent literal(int64_t value) { return intern(SizeTerm::Literal, value, 0); }
  Extent add(Extent a, Extent b);
  Extent mul(Extent a, Extent b);
  Extent floor_div(Extent a, Extent b) { return intern(SizeTerm::FloorDiv, a, b); }
  Extent product(ArrayRef<Extent> factors);

  bool equal(Extent a, Extent b);
  /// The value, if it has always been the same and lies in [1, limit].
  std::optional<int> small_constant(Extent extent, int limit);
  std::optional<int64_t> as_literal(Extent extent) const;

  /// A likely value, for choices that only affect speed.
  int64_t hint(Extent extent) const { return hints_[extent]; }
  /// The instructions that define the symbols in an extent.
  const Dims& symbols(Extent extent) const { return symbols_[extent]; }
  /// Each symbol, by the instruction that defines it.
  const std::map<int, Extent>& defined_symbols() const { return defined_; }

  SizeTable take_table() { return std::move(table_); }

 private:
  Extent intern(SizeTerm::Kind kind, int64_t left, int right);
  int64_t hint_for(const SizeTable::Entry& entry) const;

  ArrayRef<std::vector<int64_t>> samples_;
  SizeTable table_;
  llvm::DenseMap<std::tuple<int, int64_t, int>, Extent> interned_;
  std::vector<std::vector<int64_t>> values_;  // For each sample.
  std::vector<int64_t> hints_;
  std::vector<Dims> symbols_;
  std::vector<Extent> of_term_;
  std::map<int, Extent> defined_;
};

}  // namespace bellows
