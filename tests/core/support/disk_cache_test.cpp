#include "bellows/support/disk_cache.h"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <fstream>

#include "process_support.h"

namespace bellows {
namespace {

namespace fs = std::filesystem;

class DiskCache : public testing::Test {
 protected:
  std::vector<fs::path> files() const {
    std::vector<fs::path> found;
    for (const auto& item : fs::recursive_directory_iterator(cache.path())) {
      if (item.is_regular_file()) found.push_back(item.path());
    }
    return found;
  }

  fs::path add_entry(const std::string& key, const std::string& content) const {
    const std::vector<fs::path> before = files();
    write_cached(key, content);
    for (const fs::path& file : files()) {
      if (std::find(before.begin(), before.end(), file) == before.end()) return file;
    }
    throw std::runtime_error("no entry was written");
  }

  TemporaryCache cache;
};

void set_age(const fs::path& file, int days) {
  fs::last_write_time(file, fs::file_time_type::clock::now() - std::chrono::days(days));
}

TEST_F(DiskCache, ReturnsWhatWasWritten) {
  options().cache_dir = cache.path() / "not" / "made" / "yet";
  const std::string long_key(100000, '/');
  const std::string binary("a\0b", 3);
  EXPECT_FALSE(read_cached(long_key));
  write_cached(long_key, binary);
  write_cached("", "");
  EXPECT_EQ(read_cached(long_key), binary);
  EXPECT_EQ(read_cached(""), "");
  EXPECT_FALSE(read_cached(long_key + "/"));
}

TEST_F(DiskCache, DamagedEntriesMissUntilRewritten) {
  const fs::path file = add_entry("key", "content");
  const auto size = static_cast<int>(fs::file_size(file));
  for (int place = 0; place < size; ++place) {
    std::fstream(file, std::ios::in | std::ios::out).seekp(place).put('?');
    EXPECT_FALSE(read_cached("key")) << "changed at " << place;
    write_cached("key", "content");
    fs::resize_file(file, place);
    EXPECT_FALSE(read_cached("key")) << "cut at " << place;
    write_cached("key", "content");
    EXPECT_EQ(read_cached("key"), "content");
  }
}

TEST_F(DiskCache, AnEntryUnderAnotherNameMisses) {
  fs::rename(add_entry("first", "1"), cache.path() / "aside");
  fs::rename(cache.path() / "aside", add_entry("second", "2"));
  EXPECT_FALSE(read_cached("second"));
}

TEST_F(DiskCache, APipeInPlaceOfAnEntryMisses) {
  const fs::path file = add_entry("key", "content");
  fs::remove(file);
  ASSERT_EQ(mkfifo(file.c_str(), 0600), 0);
  EXPECT_FALSE(read_cached("key"));
}

TEST_F(DiskCache, AnUnusableFolderMisses) {
  std::ofstream(cache.path() / "file") << "no folder";
  for (const std::string& folder : {std::string(cache.path() / "file" / "below"), std::string()}) {
    options().cache_dir = folder;
    write_cached("key", "content");
    EXPECT_FALSE(read_cached("key"));
  }
}

TEST_F(DiskCache, StaysPrivateInASharedFolder) {
  fs::permissions(cache.path(), fs::perms::all);
  const fs::path file = add_entry("key", "content");
  EXPECT_EQ(read_cached("key"), "content");
  EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(fs::status(file.parent_path()).permissions(), fs::perms::owner_all);
}

TEST_F(DiskCache, IgnoresWhatOthersCouldHaveWritten) {
  const fs::path file = add_entry("key", "content");
  for (const fs::path& exposed : {file, file.parent_path()}) {
    fs::permissions(exposed, fs::perms::group_write, fs::perm_options::add);
    EXPECT_FALSE(read_cached("key"));
    fs::permissions(exposed, fs::perms::group_write, fs::perm_options::remove);
    EXPECT_TRUE(read_cached("key"));
  }
}

TEST_F(DiskCache, ProcessesNeverSeeHalfAnEntry) {
  const std::string contents[] = {std::string(50000, 'a'), std::string(70000, 'b')};
  const auto contend = [&](int own) {
    for (int i = 0; i < 50; ++i) {
      write_cached("key", contents[own]);
      const std::optional<std::string> found = read_cached("key");
      if (found != contents[0] && found != contents[1]) return false;
    }
    return true;
  };
  const pid_t child = start_child([&] { return contend(1); });
  EXPECT_TRUE(contend(0));
  EXPECT_TRUE(succeeded(child));
  EXPECT_EQ(files().size(), 1u);
}

TEST_F(DiskCache, EvictsTheEntriesUnusedForLongestAndNothingElse) {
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
  ASSERT_TRUE(read_cached("reused"));

  write_cached("large", std::string(17 << 20, 'x'));
  EXPECT_FALSE(fs::exists(old));
  for (const fs::path& file : {reused, recent, foreign}) EXPECT_TRUE(fs::exists(file)) << file;
  EXPECT_TRUE(read_cached("large"));
}

}  // namespace
}  // namespace bellows
