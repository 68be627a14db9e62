#include "bellows/support/printable.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdio>

namespace bellows {
namespace {

bool is_obeyed(uint32_t code) {
  return code < 0x20 || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto lead = static_cast<uint8_t>(text[0]);
    const int ones = std::countl_one(lead);
    const std::string_view character = text.substr(0, std::max(ones, 1));
    text.remove_prefix(character.size());
    uint32_t code = lead & (0x7f >> ones);
    for (const char byte : character.substr(1)) code = code << 6 | (byte & 0x3f);
    if (is_obeyed(code)) {
      char escape[sizeof("\\u0000")];
      std::snprintf(escape, sizeof(escape), code < 0x100 ? "\\x%02x" : "\\u%04x", code);
      result += escape;
    } else {
      result += character;
    }
  }
  return result;
}

}  // namespace bellows
