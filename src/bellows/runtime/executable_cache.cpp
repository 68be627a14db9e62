#include "bellows/runtime/executable_cache.h"

#include "bellows/ir/program/verify.h"

namespace bellows {
namespace {

constexpr size_t kMaxEntries = 1024;
// A plan's memory goes with the length of its key. This is some 300,000 instructions.
constexpr size_t kMaxKeyBytes = size_t{16} << 20;

}  // namespace

Outcome PreparedProgram::run(Arguments& arguments, StageTimer& timer) const {
  Outcome outcome = executable->run(arguments, timer);
  if (outcome.failure && outcome.failure->instruction != Failure::kAll) {
    outcome.failure->instruction = origins[outcome.failure->instruction];
  }
  return outcome;
}

ExecutableCache::ExecutableCache(Backend& backend, std::vector<Pass> passes, PassOptions options)
    : backend_(&backend),
      passes_(std::move(passes)),
      options_(options),
      programs_(kMaxEntries, kMaxKeyBytes) {}

CachedProgram& ExecutableCache::look_up(const Key& key) {
  CachedProgram* cached = programs_.find(key);
  return cached ? *cached : programs_.insert(key, {});
}

ExecutableCache::Found ExecutableCache::prepared(CachedProgram& cached, const Key& key,
                                                 const SideTable& numbers) {
  std::optional<PreparedProgram>& program = cached.prepared;
  if (!program) return {.program = &program.emplace(prepare(key, {numbers})), .is_new = true};
  if (program->guards.hold_for(numbers)) {
    if (options_.verifies) verify(decode(key), numbers.slots, "recording");
    return {&*program};
  }
  std::vector<SideTable> samples = program->samples;
  samples.push_back(numbers);
  program = prepare(key, std::move(samples));
  return {.program = &*program, .has_failed_guard = true};
}

PreparedProgram ExecutableCache::prepare(const Key& key, std::vector<SideTable> samples) const {
  auto [program, guards] = run_passes(passes_, decode(key), samples, options_);
  std::vector<int> origins;
  for (const Instruction& instruction : program.instructions) origins.push_back(instruction.origin);
  return {std::move(guards), backend_->prepare(std::move(program)), std::move(origins),
          std::move(samples)};
}

std::vector<const Key*> ExecutableCache::recent_keys(int limit) const {
  std::vector<const Key*> keys;
  for (const auto& entry : programs_.entries()) {
    if (count_of(keys) == limit) break;
    if (entry.value.prepared) keys.push_back(&entry.key);
  }
  return keys;
}

}  // namespace bellows
