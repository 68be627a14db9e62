#pragma once

#include <string_view>

namespace bellows {

/// The version of Bellows and a hash of the sources that decide what code it generates. The build
/// writes the definition.
std::string_view build_fingerprint();

}  // namespace bellows
