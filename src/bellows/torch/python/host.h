#pragma once

#include <memory>
#include <string>
#include <vector>

#include "bellows/runtime/runtime.h"

namespace bellows {

/// Tells whose code a Python file is. All other files are the user's.
struct SourceFolders {
  /// How the paths of PyTorch and Bellows begin. Their lines are never shown.
  std::vector<std::string> framework;
  /// What the paths of other installed code contain.
  std::vector<std::string> libraries;
};

/// PyTorch and Python, as the runtime sees them. A location is the innermost line outside the
/// framework. If that is a library's, the innermost line of the user's follows it.
std::shared_ptr<Host> make_torch_host(SourceFolders folders);

}  // namespace bellows
