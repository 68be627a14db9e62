#pragma once

#include "bellows/ir/attrs.h"
#include "bellows/support/containers.h"

namespace bellows {

struct DimSource {
  int operand = -1;  ///< -1 where the dimension is the node's own.
  int dim = 0;
  bool is_unit = false;  ///< It is 1 whatever the operands are.
};

/// For each dimension of a result, the dimension of an operand that it must equal.
SmallVector<DimSource, 6> dim_sources(Prim prim, const Attrs& attrs, int rank,
                                      ArrayRef<int> operand_ranks);

/// For a primitive with several results: the operand whose shape result `index` has.
int operand_shaped_like_result(Prim prim, int index);

}  // namespace bellows
