#include "bellows/support/disk_cache.h"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <fstream>

#include "process_support.h"

namespace bellows {
namespace {

namespace fs = std::filesystem;

class DiskCacheTest : public testing::Test {
 protected:
  std::vector<fs::path> files() const {
    std::vector<fs::path> found;
    for (const auto& item : fs::recursive_directory_iterator(folder_.path())) {
      if (item.is_regular_file()) found.push_back(item.path());
    }
    return found;
  }

  fs::path add_entry(const std::string& key, const std::string& content) {
    const std::vector<fs::path> before = files();
    cache_->write(key, content);
    for (const fs::path& file : files()) {
      if (std::find(before.begin(), before.end(), file) == before.end()) return file;
    }
    throw std::runtime_error("no entry was written");
  }

  TemporaryFolder folder_;
  std::optional<DiskCache> cache_{folder_.path()};
};

void set_age(const fs::path& file, int days) {
  fs::last_write_time(file, fs::file_time_type::clock::now() - std::chrono::days(days));
}

TEST_F(DiskCacheTest, ReturnsWhatWasWritten) {
  cache_.emplace(folder_.path() / "not" / "made" / "yet");
  const std::string long_key(100000, '/');
  const std::string binary("a\0b", 3);
  EXPECT_FALSE(cache_->read(long_key));
  cache_->write(long_key, binary);
  cache_->write("", "");
  EXPECT_EQ(cache_->read(long_key), binary);
  EXPECT_EQ(cache_->read(""), "");
  EXPECT_FALSE(cache_->read(long_key + "/"));
}

TEST_F(DiskCacheTest, DamagedEntriesMissUntilRewritten) {
  const fs::path file = add_entry("key", "content");
  const auto size = static_cast<int>(fs::file_size(file));
  for (int place = 0; place < size; ++place) {
    std::fstream(file, std::ios::in | std::ios::out).seekp(place).put('?');
    EXPECT_FALSE(cache_->read("key")) << "changed at " << place;
    cache_->write("key", "content");
    fs::resize_file(file, place);
    EXPECT_FALSE(cache_->read("key")) << "cut at " << place;
    cache_->write("key", "content");
    EXPECT_EQ(cache_->read("key"), "content");
  }
}

TEST_F(DiskCacheTest, AnEntryUnderAnotherNameMisses) {
  fs::rename(add_entry("first", "1"), folder_.path() / "aside");
  fs::rename(folder_.path() / "aside", add_entry("second", "2"));
  EXPECT_FALSE(cache_->read("second"));
}

TEST_F(DiskCacheTest, APipeInPlaceOfAnEntryMisses) {
  const fs::path file = add_entry("key", "content");
  fs::remove(file);
  ASSERT_EQ(mkfifo(file.c_str(), 0600), 0);
  EXPECT_FALSE(cache_->read("key"));
}

TEST_F(DiskCacheTest, AnUnusableFolderMisses) {
  std::ofstream(folder_.path() / "file") << "no folder";
  for (const std::string& folder :
       {std::string(folder_.path() / "file" / "below"), std::string()}) {
    cache_.emplace(folder);
    cache_->write("key", "content");
    EXPECT_FALSE(cache_->read("key"));
  }
}

TEST_F(DiskCacheTest, StaysPrivateInASharedFolder) {
  fs::permissions(folder_.path(), fs::perms::all);
  const fs::path file = add_entry("key", "content");
  EXPECT_EQ(cache_->read("key"), "content");
  EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(fs::status(file.parent_path()).permissions(), fs::perms::owner_all);
}

TEST_F(DiskCacheTest, IgnoresWhatOthersCouldHaveWritten) {
  const fs::path file = add_entry("key", "content");
  for (const fs::path& exposed : {file, file.parent_path()}) {
    fs::permissions(exposed, fs::perms::group_write, fs::perm_options::add);
    EXPECT_FALSE(cache_->read("key"));
    fs::permissions(exposed, fs::perms::group_write, fs::perm_options::remove);
    EXPECT_TRUE(cache_->read("key"));
  }
}

TEST_F(DiskCacheTest, ProcessesNeverSeeHalfAnEntry) {
  const std::string contents[] = {std::string(50000, 'a'), std::string(70000, 'b')};
  const auto contend = [&](int own) {
    for (int i = 0; i < 50; ++i) {
      cache_->write("key", contents[own]);
      const std::optional<std::string> found = cache_->read("key");
      if (found != contents[0] && found != contents[1]) return false;
    }
    return true;
  };
  const pid_t child = start_child([&] { return contend(1); });
  EXPECT_TRUE(contend(0));
  EXPECT_TRUE(succeeded(child));
  EXPECT_EQ(files().size(), 1u);
}

TEST_F(DiskCacheTest, EvictsTheEntriesUnusedForLongestAndNothingElse) {
  const fs::path reused = add_entry("reused", "content");
  const fs::path old = add_entry("old", "");
  const fs::path recent = add_entry("recent", "");
  const fs::path foreign = old.parent_path() / "notes.bellows";
  std::ofstream(foreign) << "not an entry";
  // These files have holes, so they take no room.
  for (const fs::path& file : {old, recent, foreign}) fs::resize_file(file, 150 << 20);
  set_age(foreign, 4);
  set_age(reused, 3);
  set_age(old, 2);
  set_age(recent, 1);
  ASSERT_TRUE(cache_->read("reused"));

  cache_->write("large", std::string(17 << 20, 'x'));
  EXPECT_FALSE(fs::exists(old));
  for (const fs::path& file : {reused, recent, foreign}) EXPECT_TRUE(fs::exists(file)) << file;
  EXPECT_TRUE(cache_->read("large"));
}

}  // namespace
}  // namespace bellows
