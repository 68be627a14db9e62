#include "bellows/support/options.h"

#include <cstdlib>
#include <initializer_list>
#include <string_view>
#include <utility>

#include "bellows/support/error.h"

namespace bellows {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

// The first choice is the default.
template <typename T>
T choose(const char* name, std::initializer_list<std::pair<std::string_view, T>> choices) {
  const std::string given = variable(name);
  std::string valid;
  for (const auto& [word, value] : choices) {
    if (given.empty() || given == word) return value;
    valid += text(valid.empty() ? "" : ", ", word);
  }
  fail(ErrorKind::Value, name, "=", given, " is not valid. The valid values are: ", valid);
}

std::string cache_dir() {
  if (std::string dir = variable("BELLOWS_CACHE_DIR"); !dir.empty()) return dir;
  if (const std::string dir = variable("XDG_CACHE_HOME"); !dir.empty()) return dir + "/bellows";
  if (const std::string dir = variable("HOME"); !dir.empty()) return dir + "/.cache/bellows";
  return "";
}

}  // namespace

Options read_options() {
  return {
      .backend = choose<BackendKind>("BELLOWS_BACKEND",
                                     {{"cpu", BackendKind::Cpu}, {"pjrt", BackendKind::Pjrt}}),
      .pjrt_plugin = variable("BELLOWS_PJRT_PLUGIN"),
      .symbolic_sizes = choose<bool>("BELLOWS_SIZES", {{"symbolic", true}, {"int", false}}),
      .check = choose<bool>("BELLOWS_CHECK", {{"0", false}, {"1", true}}),
      .dump = choose<bool>("BELLOWS_DUMP", {{"0", false}, {"1", true}}),
      .cache_dir = cache_dir(),
  };
}

}  // namespace bellows
