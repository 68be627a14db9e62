#pragma once

#include "bellows/ir/graph/node.h"
#include "bellows/ir/size/geometry.h"

// Views, from strides to primitives. `base` holds a storage's elements in row-major order, in any
// shape. A view becomes reshapes, slices, a permutation and a broadcast, or failing that a gather.

namespace bellows {

/// The order of a view's dimensions in memory, if it covers all of its `storage_elements`. An empty
/// one is row-major.
std::optional<Dims> whole_order(const Geometry& view, const Size& storage_elements);

Value read_strided(const Value& base, const Geometry& view);

/// `base`, with `update` in the places of a view that names none twice.
Value write_strided(const Value& base, const Geometry& view, const Value& update);

/// The base that holds just `update`, if the view covers all of its `storage_elements`.
Value as_whole_base(const Geometry& view, const Size& storage_elements, const Value& update);

}  // namespace bellows
