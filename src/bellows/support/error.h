#pragma once

#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>

namespace bellows {

/// Selects the Python exception. `Internal` is a bug in Bellows.
enum class ErrorKind : unsigned char {
  Runtime,
  Index,
  Value,
  ZeroDivision,
  Unsupported,
  OutOfMemory,
  Internal,
};

/// A place in the user's program, filled in once the graph's lock has been released.
struct Site {
  std::string location;
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message, std::shared_ptr<Site> site = nullptr)
      : std::runtime_error(message), kind_(kind), site_(std::move(site)) {}
  ErrorKind kind() const { return kind_; }
  /// The line to blame, where that may not be the line that raises. May be null.
  const std::shared_ptr<Site>& site() const { return site_; }

 private:
  ErrorKind kind_;
  std::shared_ptr<Site> site_;
};

template <typename... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

template <typename... Parts>
[[noreturn]] void fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, text(parts...));
}

/// States an invariant of Bellows itself. No input of a user's may break one.
template <typename... Parts>
void ensure(bool holds, const Parts&... parts) {
  if (!holds) [[unlikely]] {
    fail(ErrorKind::Internal, "Bellows has a bug, please report it: ", parts...);
  }
}

}  // namespace bellows
