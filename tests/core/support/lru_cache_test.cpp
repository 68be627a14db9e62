#include "bellows/support/lru_cache.h"

#include <gtest/gtest.h>

#include <string>

namespace bellows {
namespace {

TEST(LruCache, DropsTheLeastRecentlyUsed) {
  LruCache<std::string, int> cache(2);
  cache.insert("a", 1);
  cache.insert("b", 2);
  EXPECT_EQ(*cache.find("a"), 1);
  cache.insert("c", 3);
  EXPECT_FALSE(cache.find("b"));
  EXPECT_TRUE(cache.find("a"));
  EXPECT_TRUE(cache.find("c"));
}

TEST(LruCache, LimitsTheBytesOfKeysButKeepsTheNewest) {
  LruCache<std::string, int> cache(10, 4);
  cache.insert("ab", 1);
  cache.insert("cd", 2);
  EXPECT_EQ(cache.entries().size(), 2);
  cache.insert("too long", 3);
  EXPECT_EQ(cache.entries().size(), 1);
  EXPECT_TRUE(cache.find("too long"));
}

}  // namespace
}  // namespace bellows
