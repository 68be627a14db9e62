#include "bellows/torch/distributed/socket_threads.h"

#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <vector>

namespace bellows {
namespace {

constexpr std::string_view kSocketThread = "gloo_tcp_loop";

bool is_new(const c10::intrusive_ptr<c10::ivalue::Object>& group) {
  using Seen = c10::weak_intrusive_ptr<torch::CustomClassHolder>;
  static std::mutex mutex;
  static auto* seen = new std::vector<Seen>();
  const Seen weak(group->getSlot(0).toCapsule());
  const std::lock_guard lock(mutex);
  if (std::ranges::find(*seen, weak) != seen->end()) return false;
  std::erase_if(*seen, [](const Seen& other) { return other.expired(); });
  seen->push_back(weak);
  return true;
}

}  // namespace

// Only speed depends on this, so whatever the system refuses is left as it is.
void calm_socket_threads(const c10::IValue& group) {
  if (!is_new(group.toObject())) return;
  std::error_code error;
  for (std::filesystem::directory_iterator task("/proc/self/task", error), end;
       !error && task != end; task.increment(error)) {
    std::string name;
    std::getline(std::ifstream(task->path() / "comm"), name);
    if (name != kSocketThread) continue;
    const int thread = std::stoi(task->path().filename().string());
    const sched_param no_priority{};
    if (sched_getscheduler(thread) == SCHED_OTHER) {
      sched_setscheduler(thread, SCHED_BATCH, &no_priority);
    }
  }
}

}  // namespace bellows
