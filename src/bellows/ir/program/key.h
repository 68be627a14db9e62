#pragma once

#include <cstdint>
#include <vector>

#include "bellows/ir/program/program.h"

namespace bellows {

/// A whole Program, packed. Equal keys mean equal programs.
using Key = std::vector<int32_t>;

/// Writes a key without making the Program, which most executions never need.
class KeyWriter {
 public:
  explicit KeyWriter(size_t expected_instructions);

  /// Returns the term's position.
  int add_size(SizeTerm term) {
    sizes_.insert(sizes_.end(), {term.kind, term.left, term.right});
    return count_of(sizes_) / kWordsPerSize - 1;
  }

  /// The fields of an Instruction that a key holds.
  struct Fields {
    Prim prim;
    DType dtype;
    Bits bits;
    ArrayRef<int> operands;
    ArrayRef<int> shape;
    const Attrs& attrs;
    ArrayRef<int> sizes;
    ArrayRef<int> after;
    Numerics numerics;
  };
  void add_instruction(const Fields& fields);

  /// The size term of a dimension of an earlier instruction.
  int size_of(int instruction, int dim) const { return code_[places_[instruction].shape + dim]; }
  void mark_donated(int instruction);

  Key finish(ArrayRef<int> outputs) const;

 private:
  static constexpr int kWordsPerSize = 3;

  struct Place {
    int header;
    int shape;
  };

  void add_list(ArrayRef<int> list);

  std::vector<int32_t> sizes_;
  std::vector<int32_t> code_;
  std::vector<Place> places_;
};

Program decode(const Key& key);

}  // namespace bellows
