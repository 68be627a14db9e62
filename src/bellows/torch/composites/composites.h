#pragma once

namespace bellows {

void register_composites();

}  // namespace bellows
