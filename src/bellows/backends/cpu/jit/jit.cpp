#include "bellows/backends/cpu/jit/jit.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <unordered_map>

#include "bellows/backends/cpu/jit/object_compiler.h"
#include "bellows/backends/cpu/jit/object_loader.h"
#include "bellows/support/fork.h"
#include "bellows/support/threads.h"

namespace bellows::cpu {
namespace {

// A function takes about three pages and two of the 65,530 mappings that Linux allows by default.
constexpr size_t kCachedFunctions = 4096;

// Held for a whole call, so that neither `fork` nor `exit` finds a thread inside LLVM.
constinit std::mutex jit_mutex;

[[gnu::constructor(kOuterLock)]] void guard_jit() { hold_across_fork<jit_mutex>(); }

void wait_for_compiles_at_exit() {
  static std::once_flag once;
  std::call_once(once, [] { std::atexit([] { const std::lock_guard lock(jit_mutex); }); });
}

}  // namespace

struct Jit::Miss {
  const CodeRequest* request;
  std::shared_ptr<const MachineCode> code;
  bool compiled = false;
};

Jit::Jit(const Options& options)
    : verifies_(options.check), in_memory_(kCachedFunctions), on_disk_(options.cache_dir) {}

void Jit::resolve(Miss& miss) {
  const std::string key = target_description() + '\n' + miss.request->key;
  if (const std::optional<std::string> object = on_disk_.read(key)) {
    miss.code = load_object(*object);
    return;
  }
  const std::string object = compile_object(*miss.request, verifies_);
  miss.code = load_object(object);
  miss.compiled = true;
  on_disk_.write(key, object);
}

LoadedCode Jit::load(const std::vector<CodeRequest>& requests) {
  const std::lock_guard lock(jit_mutex);
  wait_for_compiles_at_exit();
  LoadedCode loaded;
  std::vector<Miss> misses;
  std::unordered_map<std::string_view, size_t> miss_of_key;
  for (const CodeRequest& request : requests) {
    const auto* cached = in_memory_.find(request.key);
    loaded.functions.push_back(cached ? *cached : nullptr);
    if (!loaded.functions.back() && miss_of_key.emplace(request.key, misses.size()).second) {
      misses.push_back({.request = &request});
    }
  }
  // Kernels differ tenfold in compile time, so threads take them from a queue.
  std::atomic<size_t> next = 0;
  run_tasks(std::min(thread_count(), count_of(misses)), [&](int) {
    for (size_t i = next++; i < misses.size(); i = next++) resolve(misses[i]);
  });
  for (const Miss& miss : misses) {
    in_memory_.insert(miss.request->key, miss.code);
    loaded.compiled += miss.compiled;
  }
  for (size_t i = 0; i < requests.size(); ++i) {
    if (!loaded.functions[i]) loaded.functions[i] = misses[miss_of_key[requests[i].key]].code;
  }
  return loaded;
}

}  // namespace bellows::cpu
