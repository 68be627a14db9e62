#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "bellows/ir/graph/node.h"

// What recording/selections.h has worked out for recent masks and indices.

namespace bellows {

/// Whether two nodes are sure to hold the same elements. Views are rebuilt for each read and users
/// repeat `labels != -100`, so identity is not enough.
bool same_value(const Node& a, const Node& b);

/// Recent results, by the value that they came from. Holds nothing alive.
template <typename Result>
class Memo {
 public:
  Result* find(const Value& key, FunctionRef<bool(const Result&)> is_usable) {
    std::erase_if(entries_,
                  [](const Entry& entry) { return entry.key.expired() || entry.result.is_gone(); });
    for (Entry& entry : entries_) {
      const auto node = entry.key.lock();
      if (node && same_value(*node, *key.get()) && is_usable(entry.result)) return &entry.result;
    }
    return nullptr;
  }

  void add(const Value& key, Result result) {
    entries_.push_front({key.unclaimed(), std::move(result)});
    if (entries_.size() > kRemembered) entries_.pop_back();
  }

 private:
  static constexpr size_t kRemembered = 256;

  struct Entry {
    std::weak_ptr<Node> key;
    Result result;
  };
  std::deque<Entry> entries_;
};

struct SelectionMemos {
  struct Count {
    std::weak_ptr<Symbol> symbol;
    int64_t value = -1;  ///< Where the count can be nothing else.
    bool is_gone() const { return value < 0 && symbol.expired(); }
  };

  struct Coordinates {
    std::weak_ptr<Node> node;
    bool is_gone() const { return node.expired(); }
  };

  struct CheckedIndex {
    std::weak_ptr<Node> node;
    std::optional<int64_t> extent;
    bool wraps_negatives;
    bool is_gone() const { return node.expired(); }
  };

  Memo<Count> counts;
  Memo<Coordinates> coordinates;
  Memo<CheckedIndex> checked_indices;
};

}  // namespace bellows
