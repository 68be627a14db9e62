#pragma once

#include "bellows/loops/nest.h"

// Changes to a nest that suit any processor.

namespace bellows {

/// Merges loops that walk memory as one, and removes those of one turn.
void merge_loops(Nest& nest, Extents& extents);

/// Drops ops that nothing uses, and merges equal ones.
void tidy_ops(Nest& nest);

/// `new_ids` has each loop's new position, or -1 for one whose terms are to be dropped.
void renumber_loops(Nest& nest, ArrayRef<int> new_ids);
void remove_loop(Nest& nest, int removed);

}  // namespace bellows
