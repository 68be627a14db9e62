#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string>

namespace bellows {

/// A new, empty folder, for as long as this lives.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = std::filesystem::temp_directory_path() / "bellows-test-XXXXXX";
    path_ = mkdtemp(name.data());
  }
  ~TemporaryFolder() { std::filesystem::remove_all(path_); }

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// Runs a predicate in a forked child. A hang ends as a failure.
template <typename Predicate>
pid_t start_child(Predicate predicate) {
  const pid_t child = fork();
  if (child != 0) return child;
  alarm(60);
  try {
    _exit(predicate() ? 0 : 1);
  } catch (...) {
    _exit(2);
  }
}

inline bool succeeded(pid_t child) {
  int status = 0;
  return waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace bellows
