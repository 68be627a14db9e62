#pragma once

// With BELLOWS_CHECK=1, the results of operators on the device are checked against the alias
// annotations of their schemas, whichever kernel ran. Without it, this does nothing.

namespace bellows {

void register_alias_check();

}  // namespace bellows
