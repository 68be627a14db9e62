#pragma once

#include "bellows/backends/pjrt/emit/primitives.h"

// Which keys the queries of a jagged attention see. Positions are I32.

namespace bellows::pjrt {

/// The dimensions of attention's operands.
enum OperandDim : uint8_t { kBatch, kPosition, kHead, kDepth };

/// The number of offsets that there is room for.
int64_t offsets_capacity(const OpContext& op);

/// The sequence that holds each of these positions among the queries or the keys, or -1.
Tensor sequence_of(const OpContext& op, AttentionOperand side, const Tensor& positions);

/// The keys that each query sees, as [blocks, queries]: `begin` to `end`.
struct KeyRanges {
  Tensor begin;
  Tensor end;

  // For each block.
  Tensor first_key() const { return reduce(begin, Combiner::Min, {1}); }
  Tensor end_of_keys() const { return reduce(end, Combiner::Max, {1}); }
};

/// The fewest blocks that hold the queries, and the length of each.
Lengths query_blocks(const OpContext& op);

KeyRanges find_key_ranges(const OpContext& op, const Lengths& blocks);

}  // namespace bellows::pjrt
