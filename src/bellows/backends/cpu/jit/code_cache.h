#pragma once

#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>

#include "bellows/backends/cpu/jit/jit.h"

namespace bellows::cpu {

/// Keeps the functions that were used last. Not thread-safe.
class CodeCache {
 public:
  explicit CodeCache(size_t limit) : limit_(limit) {}

  /// Null on a miss.
  std::shared_ptr<const MachineCode> find(std::string_view key) {
    const auto found = places_.find(key);
    if (found == places_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->code;
  }

  /// The key must be absent.
  void insert(std::string key, std::shared_ptr<const MachineCode> code) {
    entries_.push_front({std::move(key), std::move(code)});
    places_.emplace(entries_.front().key, entries_.begin());
    if (entries_.size() <= limit_) return;
    places_.erase(entries_.back().key);
    entries_.pop_back();
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const MachineCode> code;
  };

  size_t limit_;
  std::list<Entry> entries_;  // The most recently used comes first.
  std::unordered_map<std::string_view, std::list<Entry>::iterator> places_;
};

}  // namespace bellows::cpu
