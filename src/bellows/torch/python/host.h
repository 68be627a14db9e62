#pragma once

#include <memory>
#include <string>
#include <vector>

#include "bellows/runtime/runtime.h"

namespace bellows {

/// PyTorch and Python, as the runtime sees them. The user's line is the innermost one that lies
/// outside of `library_folders`.
std::shared_ptr<Host> make_torch_host(std::vector<std::string> library_folders);

}  // namespace bellows
