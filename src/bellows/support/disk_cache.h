#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace bellows {

// Compiled code, kept between processes in `options().cache_dir`. Entries are checksummed, written
// atomically and private to the user, and the folder has a size limit. Trouble of any kind reads as
// a miss. Keys are of any length; the build of Bellows is added to them here. Thread-safe.

std::optional<std::string> read_cached(std::string_view key);
void write_cached(std::string_view key, std::string_view content);

}  // namespace bellows
