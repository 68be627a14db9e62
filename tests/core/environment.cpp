#include <gtest/gtest.h>

#include "bellows/support/options.h"

namespace bellows {
namespace {

// Tests must not see code from earlier runs, nor fill the user's cache.
class WithoutDiskCache : public testing::Environment {
  void SetUp() override { options().cache_dir.clear(); }
};

const auto* const kEnvironment = testing::AddGlobalTestEnvironment(new WithoutDiskCache);

}  // namespace
}  // namespace bellows
