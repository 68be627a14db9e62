#pragma once

#include <vector>

#include "bellows/runtime/executable_cache.h"
#include "bellows/runtime/execution/linearize.h"

// Between the graph and schedule/, which knows only programs.

namespace bellows {

/// The schedule of the work's key. It is chosen again only when a size has grown by half, and
/// changes only to have more pieces, so that sizes that go up and down need no new plans.
const Schedule& update_schedule(CachedProgram& cached, const Linearized& work);

/// Claims the roots of each piece but the last.
std::vector<std::vector<Value>> roots_of_pieces(const Schedule& schedule, const Linearized& work);

}  // namespace bellows
