#include "bellows/runtime/executable_cache.h"

#include <list>
#include <string_view>
#include <unordered_map>

#include "bellows/passes/simplify.h"
#include "bellows/runtime/execution/linearize.h"

namespace bellows {
namespace {

constexpr size_t kMaxEntries = 1024;
// A plan's memory goes with the length of its key. This is some 300,000 instructions.
constexpr size_t kMaxKeyWords = size_t{4} << 20;

struct Entry {
  std::vector<int32_t> key;
  std::unique_ptr<Executable> executable;
};

struct Cache {
  Backend* backend = nullptr;
  std::list<Entry> by_recency;
  std::unordered_map<std::string_view, std::list<Entry>::iterator> by_key;
  size_t key_words = 0;
};

// Never destroyed: at exit, the code that executables own may be gone before them.
Cache& cache() {
  static auto* instance = new Cache();
  return *instance;
}

std::string_view bytes_of(const std::vector<int32_t>& key) {
  return {reinterpret_cast<const char*>(key.data()), key.size() * sizeof(int32_t)};
}

}  // namespace

void set_backend(Backend* backend) { cache() = Cache{backend}; }

void wait_for_backend() {
  if (Backend* backend = cache().backend) backend->wait();
}

CachedExecutable find_executable(const std::vector<int32_t>& key, ArrayRef<int64_t> slots) {
  auto& [backend, by_recency, by_key, key_words] = cache();
  if (const auto found = by_key.find(bytes_of(key)); found != by_key.end()) {
    by_recency.splice(by_recency.begin(), by_recency, found->second);
    return {found->second->executable.get(), false};
  }
  ensure(backend != nullptr, "no back end has been set");
  Program program = decode(key);
  simplify(program, slots);
  by_recency.push_front({key, backend->prepare(std::move(program))});
  by_key.emplace(bytes_of(by_recency.front().key), by_recency.begin());
  key_words += key.size();
  while (by_key.size() > kMaxEntries || (key_words > kMaxKeyWords && by_key.size() > 1)) {
    key_words -= by_recency.back().key.size();
    by_key.erase(bytes_of(by_recency.back().key));
    by_recency.pop_back();
  }
  return {by_recency.front().executable.get(), true};
}

std::vector<const std::vector<int32_t>*> recent_keys(int limit) {
  std::vector<const std::vector<int32_t>*> keys;
  for (const Entry& entry : cache().by_recency) {
    if (count_of(keys) == limit) break;
    keys.push_back(&entry.key);
  }
  return keys;
}

}  // namespace bellows
