#include "bellows/support/disk_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/BLAKE3.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <ctime>
#include <memory>
#include <vector>

#include "bellows/support/fingerprint.h"

// An entry is a file named by the hash of its key. It holds a checksum of that name and the
// content, then the content. Nothing is locked: entries appear by renaming, and are never changed.

namespace bellows {
namespace {

constexpr int64_t kFolderLimit = int64_t{256} << 20;
constexpr int64_t kLargestEntry = kFolderLimit / 2;
constexpr int64_t kBytesBetweenEvictions = kFolderLimit / 16;
constexpr int64_t kDiskBlock = 4096;
constexpr time_t kSecondsBetweenTouches = 3600;
constexpr size_t kHashLength = 32;
constexpr std::string_view kSuffix = ".bellows";

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  explicit operator bool() const { return number_ >= 0; }
  int number() const { return number_; }

 private:
  int number_;
};

std::string hash(std::string_view first, std::string_view second) {
  llvm::BLAKE3 hasher;
  hasher.update(llvm::StringRef(first));
  hasher.update(llvm::StringRef(second));
  return llvm::toHex(hasher.final<kHashLength / 2>(), /*LowerCase=*/true);
}

std::string entry_name(std::string_view key) {
  return hash(build_fingerprint(), key).append(kSuffix);
}

// Also true of the temporary files that a killed writer leaves behind.
bool is_entry_name(std::string_view name) {
  return name.ends_with(kSuffix) && name.find_first_not_of("0123456789abcdef") == kHashLength &&
         name[kHashLength] == '.';
}

// Entries are run as code, so nobody else may have been able to write them.
bool is_private(const Descriptor& file, struct stat& status) {
  return file && fstat(file.number(), &status) == 0 && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

void make_folders(const std::string& path) {
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    mkdir(path.substr(0, end).c_str(), S_IRWXU);
  }
}

// All later access goes through the descriptor, so the folder that was checked is the one used.
Descriptor open_folder(const std::string& cache_dir, bool create) {
  if (cache_dir.empty()) return Descriptor(-1);
  // A folder for each user makes a shared `cache_dir` both safe and useful.
  const std::string path = cache_dir + "/code-" + std::to_string(geteuid());
  if (create && access(path.c_str(), F_OK) != 0) make_folders(path);
  return Descriptor(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

template <typename Transfer, typename Byte>
bool transfer_all(Transfer transfer, const Descriptor& file, Byte* data, size_t size) {
  while (size > 0) {
    const ssize_t moved = transfer(file.number(), data, size);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return false;
    data += moved;
    size -= moved;
  }
  return true;
}

int64_t size_on_disk(int64_t bytes) { return (bytes / kDiskBlock + 1) * kDiskBlock; }

struct Entry {
  time_t last_use;
  int64_t bytes;
  std::string name;
};

std::vector<Entry> list_entries(const Descriptor& folder) {
  std::vector<Entry> entries;
  const int copy = fcntl(folder.number(), F_DUPFD_CLOEXEC, 0);
  DIR* listing = fdopendir(copy);
  if (!listing) {
    const Descriptor unused(copy);
    return entries;
  }
  const std::shared_ptr<DIR> owner(listing, closedir);
  while (const dirent* item = readdir(listing)) {
    struct stat status;
    if (is_entry_name(item->d_name) &&
        fstatat(folder.number(), item->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISREG(status.st_mode)) {
      entries.push_back({status.st_mtime, size_on_disk(status.st_size), item->d_name});
    }
  }
  return entries;
}

// Listing the folder is slow. So a process does it on its first write, making room for many more.
void make_room(const Descriptor& folder, int64_t bytes, std::atomic<int64_t>& room) {
  if ((room -= bytes) >= 0) return;
  room = kBytesBetweenEvictions;
  std::vector<Entry> entries = list_entries(folder);
  std::sort(entries.begin(), entries.end(),
            [](const Entry& a, const Entry& b) { return a.last_use > b.last_use; });
  int64_t kept = bytes + kBytesBetweenEvictions;
  for (const Entry& entry : entries) {
    if (kept + entry.bytes <= kFolderLimit) {
      kept += entry.bytes;
    } else {
      unlinkat(folder.number(), entry.name.c_str(), 0);
    }
  }
}

}  // namespace

std::optional<std::string> DiskCache::read(std::string_view key) const {
  const Descriptor folder = open_folder(cache_dir_, /*create=*/false);
  struct stat status;
  if (!is_private(folder, status)) return std::nullopt;
  const std::string name = entry_name(key);
  const Descriptor file(
      openat(folder.number(), name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (!is_private(file, status) || !S_ISREG(status.st_mode)) return std::nullopt;
  const int64_t size = status.st_size - static_cast<int64_t>(kHashLength);
  if (size < 0 || size > kLargestEntry) return std::nullopt;

  std::string checksum(kHashLength, '\0');
  std::string content(size, '\0');
  if (!transfer_all(::read, file, checksum.data(), checksum.size()) ||
      !transfer_all(::read, file, content.data(), content.size()) ||
      checksum != hash(name, content)) {
    return std::nullopt;
  }
  // Eviction goes by this time.
  if (time(nullptr) - status.st_mtime > kSecondsBetweenTouches) futimens(file.number(), nullptr);
  return content;
}

void DiskCache::write(std::string_view key, std::string_view content) {
  if (content.size() > kLargestEntry) return;
  const Descriptor folder = open_folder(cache_dir_, /*create=*/true);
  struct stat status;
  if (!is_private(folder, status)) return;
  make_room(folder, size_on_disk(static_cast<int64_t>(kHashLength + content.size())), room_);

  const std::string name = entry_name(key);
  const std::string temporary =
      name.substr(0, kHashLength + 1).append(std::to_string(gettid())).append(kSuffix);
  const Descriptor file(openat(folder.number(), temporary.c_str(),
                               O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  const std::string checksum = hash(name, content);
  const bool stored =
      file && transfer_all(::write, file, checksum.data(), checksum.size()) &&
      transfer_all(::write, file, content.data(), content.size()) &&
      renameat(folder.number(), temporary.c_str(), folder.number(), name.c_str()) == 0;
  if (!stored) unlinkat(folder.number(), temporary.c_str(), 0);
}

}  // namespace bellows
