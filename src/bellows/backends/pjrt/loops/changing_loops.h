#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "bellows/backends/pjrt/loops/fragments.h"
#include "bellows/runtime/backend.h"
#include "bellows/support/lru_cache.h"

namespace bellows::pjrt {

/// A Python loop is unrolled, so each number of turns is another program, and XLA would compile
/// each whole. Once several programs have differed only in how often they repeat their
/// instructions, the next ones run as fragments, which all of them share.
class ChangingLoops {
 public:
  using Compiler = std::function<std::unique_ptr<Executable>(Program)>;

  explicit ChangingLoops(Compiler compile_whole);

  /// This must outlive the executable.
  std::unique_ptr<Executable> prepare(Program program);

 private:
  class InFragments;

  /// The executables for one fragment's key.
  struct Variants {
    /// Each set of dimensions in the first run gets its own, so that none is padded for another.
    int64_t first_run;
    std::map<std::vector<int64_t>, std::unique_ptr<Executable>> by_dimensions;
    /// For later dimensions, which change with the loop.
    std::unique_ptr<Executable> general;
  };

  bool is_another_length(const Program& program);
  Executable& executable_for(const Key& key, const std::vector<int64_t>& dimensions);

  Compiler compile_whole_;
  /// By the kinds of instruction in a program: the lengths that were compiled whole.
  LruCache<std::vector<size_t>, std::set<size_t>> lengths_;
  LruCache<Key, Variants> fragments_;
  int64_t runs_ = 0;
};

}  // namespace bellows::pjrt
