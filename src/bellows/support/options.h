#pragma once

#include <string>

namespace bellows {

enum class BackendKind : unsigned char { Cpu, Pjrt };

/// Every setting that the environment can change.
struct Options {
  BackendKind backend = BackendKind::Cpu;
  std::string pjrt_plugin;
  bool symbolic_sizes = true;
  bool check = false;
  bool dump = false;
  /// Empty when no folder can be named, which turns the disk cache off.
  std::string cache_dir;
};

/// Reads the environment. A wrong value raises an error that lists the valid ones.
Options read_options();

}  // namespace bellows
