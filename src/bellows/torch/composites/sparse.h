#pragma once

namespace bellows {

/// Products of sparse and dense matrices, and what their gradients are made of.
void register_sparse_composites();

}  // namespace bellows
