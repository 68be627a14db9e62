#pragma once

#include "bellows/ir/graph/node.h"

// Activation checkpointing runs a part of the forward pass again during the backward pass. A back
// end that merges equal work would keep the first results instead, and one that reorders could
// recompute everything at once. So there, what is recomputed reads its tensors through barriers.
// The caller holds the graph's lock.

namespace bellows {

/// Is shown a result of each operator.
void note_result(const Value& result);

/// The contents of a storage, as the operator that is being recorded should read them.
Value apart_from_forward(const Value& contents);

}  // namespace bellows
