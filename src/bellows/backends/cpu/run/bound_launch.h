#pragma once

#include "bellows/backends/cpu/native/sort.h"
#include "bellows/backends/cpu/run/bound_product.h"

namespace bellows::cpu {

/// The rows that a thread is working on.
struct Block {
  int owner;
  char* scratch;
  /// For a block that another thread stole from its owner: where its totals go. Otherwise null.
  char* totals;
  /// Nothing has been added to the result that it adds to.
  bool is_first;
  int64_t begin;
  int64_t end;
  /// In a round: the rows of the blocks before it.
  int64_t place_in_round = 0;
};

/// A launch with its sizes and addresses looked up, ready for threads to run blocks of it.
class BoundLaunch {
 public:
  /// In a stolen block's `totals`, this launch's start at `totals_offset`.
  BoundLaunch(const Launch& launch, Execution& execution, const Blocking& blocking,
              int64_t totals_offset);

  /// Empties the private result of a thread that will run none of its own blocks.
  void start(int thread) const;
  void run(const Block& block) const;
  /// Combines part `part` of `parts` of the threads' private results. A thread's `stolen` blocks
  /// are added first and in order, which gives the bits that running them itself would have given.
  void finish(int part, int parts, ArrayRef<Block> stolen) const;

  /// Does part `part` of `parts` of what is left of a round of `rows` rows.
  void finish_round(int64_t rows, bool is_first, int part, int parts) const;

  int64_t totals_bytes() const { return partial_stride_; }
  /// A scatter adds to its result element by element, so a block has no total of its own.
  bool can_be_stolen() const { return launch_.split != Split::Accumulate || starts_empty_; }

 private:
  // For a scratch buffer, `base` is null and the address is made up so that the block's rows fall
  // into the slot.
  struct Pointer {
    char* base;
    int64_t offset;
    int64_t row_bytes;
    char* at(const Block& block) const {
      return (base ? base : block.scratch) + (offset - block.begin * row_bytes);
    }
  };

  void clear(char* partial) const;
  void bind_partials(DType dtype, bool first_is_result);
  char* partial(int thread) const;
  char* partial(const Block& block) const;
  void run_product(const Block& block, Span rows) const;
  bool has_partials() const { return partial_stride_ > 0; }

  const Launch& launch_;
  int64_t scale_;  // Its own rows for each of the pipeline's.
  int threads_;
  bool is_skipped_ = false;
  SmallVector<Pointer, 8> pointers_;  // The result, then what it reads.
  SmallVector<int64_t, 24> numbers_;
  KernelFunction function_ = nullptr;

  Sorting sorting_{};

  std::optional<BoundProduct> product_;

  Memory partials_;
  int64_t partial_stride_ = 0;
  int64_t totals_offset_;
  int64_t result_elements_ = 0;
  DType result_dtype_ = DType::F32;
  DType partial_dtype_ = DType::F32;
  Combiner combiner_ = Combiner::Sum;
  bool first_is_result_ = false;
  bool starts_empty_ = true;
};

}  // namespace bellows::cpu
