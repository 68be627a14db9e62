#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace bellows {

/// Compiled code, kept between processes. Entries are checksummed, written atomically and private
/// to the user, and the folder has a size limit. Trouble of any kind reads as a miss. Keys are of
/// any length; the build of Bellows is added to them here. Thread-safe.
class DiskCache {
 public:
  /// An empty `cache_dir` turns the cache off.
  explicit DiskCache(std::string cache_dir) : cache_dir_(std::move(cache_dir)) {}

  std::optional<std::string> read(std::string_view key) const;
  void write(std::string_view key, std::string_view content);

 private:
  std::string cache_dir_;
  // What may be written before old entries are evicted again.
  std::atomic<int64_t> room_ = 0;
};

}  // namespace bellows
