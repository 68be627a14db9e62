#pragma once

#include <string>
#include <string_view>

namespace bellows {

/// UTF-8 text in which each character that a terminal would obey, and not show, is written as in a
/// Python literal. Those are the controls, and the marks that break or reorder a line.
std::string printable(std::string_view text);

}  // namespace bellows
