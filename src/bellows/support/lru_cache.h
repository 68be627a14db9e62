#pragma once

#include <cstddef>
#include <limits>
#include <list>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace bellows {

/// Keeps the entries used last. A key is a string or a vector of numbers. Not thread-safe.
template <typename Key, typename Value>
class LruCache {
 public:
  struct Entry {
    Key key;
    Value value;
  };

  /// The newest entry is kept even if its key alone is over the limit.
  explicit LruCache(size_t max_entries, size_t max_key_bytes = std::numeric_limits<size_t>::max())
      : max_entries_(max_entries), max_key_bytes_(max_key_bytes) {}

  /// Null on a miss. Valid until the next insertion.
  Value* find(const Key& key) {
    const auto found = places_.find(bytes_of(key));
    if (found == places_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->value;
  }

  /// The key must be absent.
  Value& insert(Key key, Value value) {
    entries_.push_front({std::move(key), std::move(value)});
    places_.emplace(bytes_of(entries_.front().key), entries_.begin());
    key_bytes_ += bytes_of(entries_.front().key).size();
    while (entries_.size() > max_entries_ || (key_bytes_ > max_key_bytes_ && entries_.size() > 1)) {
      key_bytes_ -= bytes_of(entries_.back().key).size();
      places_.erase(bytes_of(entries_.back().key));
      entries_.pop_back();
    }
    return entries_.front().value;
  }

  /// The most recently used comes first.
  const std::list<Entry>& entries() const { return entries_; }

 private:
  static std::string_view bytes_of(const Key& key) {
    return {reinterpret_cast<const char*>(key.data()), key.size() * sizeof(key[0])};
  }

  size_t max_entries_;
  size_t max_key_bytes_;
  size_t key_bytes_ = 0;
  std::list<Entry> entries_;
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> places_;
};

}  // namespace bellows
