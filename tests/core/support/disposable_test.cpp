#include "bellows/support/memory/disposable.h"

#include <gtest/gtest.h>

#include "bellows/support/memory/memory_limit.h"

namespace bellows {
namespace {

constexpr int64_t kBytes = 1 << 20;

TEST(Disposable, GoesWithItsOwnerOrWhenItIsReplaced) {
  const int64_t before = memory_use().allocated;
  {
    Disposable owner;
    EXPECT_FALSE(owner.lock());
    const void* address = owner.try_allocate(2 * kBytes).get();
    EXPECT_EQ(owner.lock().get(), address);
    owner.try_allocate(kBytes);
    EXPECT_EQ(memory_use().allocated, before + kBytes);
  }
  EXPECT_EQ(memory_use().allocated, before);
}

TEST(Disposable, IsReleasedWithUnusedMemoryOnceNobodyReadsIt) {
  const int64_t before = memory_use().allocated;
  Disposable owner;
  std::shared_ptr<void> in_use = owner.try_allocate(kBytes);
  release_unused_memory();
  EXPECT_FALSE(owner.lock());
  EXPECT_EQ(memory_use().allocated, before + kBytes);
  in_use.reset();
  EXPECT_EQ(memory_use().allocated, before);
}

TEST(Disposable, StaysWithinAnEighthOfTheLimit) {
  Disposable first;
  Disposable second;
  EXPECT_FALSE(first.try_allocate(memory_limit() / 8 + 1));
  ASSERT_TRUE(first.try_allocate(kBytes));
  EXPECT_FALSE(second.try_allocate(memory_limit() / 8));
  EXPECT_TRUE(second.try_allocate(kBytes));
}

}  // namespace
}  // namespace bellows
