#include "bellows/support/memory/memory.h"

#include <gtest/gtest.h>
#include <llvm/Support/Compiler.h>
#include <sys/resource.h>

#include <atomic>
#include <cstring>
#include <fstream>
#include <random>
#include <thread>

#include "bellows/support/error.h"
#include "bellows/support/memory/arena.h"
#include "bellows/support/memory/memory_limit.h"
#include "process_support.h"

namespace bellows {
namespace {

constexpr int64_t kMiB = 1 << 20;

TEST(Memory, CountsAlignedBlocks) {
  reset_peak_memory();
  const int64_t before = memory_use().allocated;
  for (const int64_t bytes : {0, 1, 64, 65, 65536, 5000000}) {
    const Memory block = allocate(bytes);
    ASSERT_TRUE(block);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(block.get()) % 64, 0u);
    std::memset(block.get(), 1, bytes);
    EXPECT_EQ(memory_use().allocated, before + bytes);
    EXPECT_GE(memory_use().reserved, before + bytes);
  }
  EXPECT_EQ(memory_use().allocated, before);
  EXPECT_EQ(memory_use().peak_allocated, before + 5000000);
}

TEST(Memory, RefusesImpossibleSizes) {
  for (const int64_t bytes : {int64_t{-1}, memory_limit() + 1, INT64_MAX}) {
    EXPECT_THROW(check_allocatable(bytes), Error);
    try {
      allocate(bytes);
      ADD_FAILURE() << bytes;
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::OutOfMemory);
      EXPECT_NE(std::string(error.what()).find(text(bytes, " bytes")), std::string::npos);
    }
  }
}

bool blocks_keep_their_content(int seed, int rounds) {
  std::mt19937 random(seed);
  std::vector<std::pair<Memory, size_t>> blocks(100);
  for (int i = 0; i < rounds; ++i) {
    const int mark = static_cast<int>(random() % blocks.size());
    auto& [block, size] = blocks[mark];
    const std::string_view content(static_cast<char*>(block.get()), size);
    if (content != std::string(size, static_cast<char>(mark))) return false;
    size = random() % (size_t{4} << random() % 18);
    block = allocate(static_cast<int64_t>(size));
    std::memset(block.get(), mark, size);
    if (i % 500 == 0) release_unused_memory();
  }
  return true;
}

TEST(Memory, BlocksNeverOverlap) {
  std::jthread other([] { EXPECT_TRUE(blocks_keep_their_content(1, 5000)); });
  EXPECT_TRUE(blocks_keep_their_content(2, 5000));
}

// These are about the pool, which a sanitized build does not use.
#if !LLVM_ADDRESS_SANITIZER_BUILD

// Like a training step: activations pile up among temporaries, then make way for gradients.
void run_step(int64_t rows) {
  const auto touched = [rows](int64_t width) {
    Memory block = allocate(rows * width);
    for (int64_t i = 0; i < rows * width; i += 4096) static_cast<char*>(block.get())[i] = 1;
    return block;
  };
  std::vector<Memory> activations;
  for (int layer = 0; layer < 12; ++layer) {
    const Memory temporary = touched(layer % 2 ? 3072 : 4);
    activations.push_back(touched(256 << layer % 4));
  }
  for (Memory gradient; !activations.empty(); activations.pop_back()) gradient = touched(1024);
}

TEST(Memory, StaysNearThePeakWhileSizesChange) {
  release_unused_memory();
  reset_peak_memory();
  const MemoryUse before = memory_use();
  std::mt19937 random(0);
  for (int step = 0; step < 50; ++step) run_step(static_cast<int64_t>(1000 + random() % 5000));
  const int64_t peak = memory_use().peak_allocated - before.allocated;
  EXPECT_LE(memory_use().reserved - before.reserved, peak + peak / 4);
  release_unused_memory();
  EXPECT_EQ(memory_use().reserved, before.reserved);
}

TEST(Memory, SmallerStepsTouchNoNewPages) {
  const auto faults = [] {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt;
  };
  run_step(4000);
  const auto before = faults();
  for (int rows = 3900; rows > 2000; rows -= 50) run_step(rows);
  EXPECT_LT(faults() - before, 38);
}

TEST(Memory, GivesBackHolesBeforeGrowingFarPastThePeak) {
  release_unused_memory();
  const int64_t before = memory_use().reserved;
  std::vector<Memory> blocks(20);
  for (size_t i = 0; i < blocks.size(); ++i) blocks[i] = allocate(i % 2 ? kMiB : 39 * kMiB);
  for (size_t i = 0; i < blocks.size(); i += 2) blocks[i].reset();
  const Memory fits_no_hole = allocate(390 * kMiB);
  EXPECT_LE(memory_use().reserved - before, 700 * kMiB);
}

TEST(Memory, WorksInAChildForkedWhileAnotherThreadAllocates) {
  const std::jthread busy([](const std::stop_token& stop) {
    while (!stop.stop_requested()) allocate(100);
  });
  for (int i = 0; i < 20; ++i) {
    EXPECT_TRUE(succeeded(start_child([] { return allocate(100) != nullptr; })));
  }
}

TEST(Arena, MapsLittleMoreThanItUsesUnderALimitOnAddresses) {
  EXPECT_TRUE(succeeded(start_child([] {
    const auto mapped = [] {
      int64_t pages = 0;
      std::ifstream("/proc/self/statm") >> pages;
      return pages * getpagesize();
    };
    const int64_t before = mapped();
    const auto most = static_cast<rlim_t>(before + 4096 * kMiB);
    const rlimit limit{most, most};
    setrlimit(RLIMIT_AS, &limit);
    Arena arena(1024 * kMiB);
    std::vector<Arena::Block*> blocks;
    int64_t used = 0;
    bool is_tight = true;
    for (int64_t size = kMiB; used < 1024 * kMiB; size += size / 1024 * 64) {
      blocks.push_back(arena.take(size));
      used += size;
      is_tight &= mapped() - before <= 2 * used + 8 * kMiB;
    }
    for (Arena::Block* block : blocks) arena.give_back(block);
    return is_tight && mapped() - before <= 136 * kMiB && arena.resident() <= 128 * kMiB;
  })));
}

#endif

TEST(Arena, ChoosesTheSmallestHoleAndMergesNeighbours) {
  Arena arena(4 * kMiB);
  std::vector<Arena::Block*> blocks;
  for (const int64_t size : {4096, 64, 1024, 64}) blocks.push_back(arena.take(size));
  const char* start = blocks[0]->address;
  arena.give_back(blocks[0]);
  arena.give_back(blocks[2]);
  Arena::Block* small = arena.take(512);
  EXPECT_EQ(small->address, start + 4160);
  arena.give_back(small);
  arena.give_back(blocks[1]);
  EXPECT_EQ(arena.take(5120)->address, start);
}

TEST(Arena, ReleasesOnlyWhatStaysIdle) {
  Arena arena(16 * kMiB);
  Arena::Block* kept = arena.take(64);
  *kept->address = 7;
  arena.give_back(arena.take(9 * kMiB));
  arena.release_stale();
  EXPECT_EQ(arena.idle(), 8 * kMiB);
  arena.give_back(arena.take(3 * kMiB));
  arena.release_stale();
  EXPECT_EQ(arena.idle(), 2 * kMiB);
  arena.release(1);
  EXPECT_EQ(arena.resident(), 2 * kMiB);
  EXPECT_EQ(*kept->address, 7);
}

TEST(MemoryLimit, FollowsControlGroupsAndTheirAncestors) {
  const TemporaryFolder folder;
  const auto write = [&](const char* file, const char* content) {
    std::filesystem::create_directories((folder.path() / file).parent_path());
    std::ofstream(folder.path() / file) << content;
  };
  write("jobs/memory.max", "500\n");
  write("jobs/one/memory.max", "max\n");
  write("jobs/one/memory.swap.max", "20\n");
  write("memory/memory.limit_in_bytes", "300\n");
  EXPECT_EQ(memory_limit(1000, 100, "0::/\n", folder.path()), 1100);
  EXPECT_EQ(memory_limit(1000, 100, "0::/jobs/one\n", folder.path()), 520);
  EXPECT_EQ(memory_limit(1000, 100, "5:cpu:/jobs\n4:memory:/unmounted\n", folder.path()), 400);
}

}  // namespace
}  // namespace bellows
