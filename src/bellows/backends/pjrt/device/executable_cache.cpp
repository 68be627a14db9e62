#include "bellows/backends/pjrt/device/executable_cache.h"

#include <cstdlib>
#include <fstream>

#include "bellows/backends/pjrt/device/compile_options.h"
#include "bellows/backends/pjrt/device/result_shardings.h"
#include "bellows/support/error.h"

namespace bellows::pjrt {
namespace {

// The CPU plugin maps up to a hundred pieces of memory for each, and crashes at Linux's limit.
constexpr size_t kMaxLoaded = 512;

// The CPU plugin compiles for the host, and machines may share a cache folder.
std::string processor_features() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("flags") || line.starts_with("Features")) return line;
  }
  return {};
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

ExecutableCache::ExecutableCache(const Plugin& plugin, std::shared_ptr<PJRT_Client> client,
                                 Platform platform, int device_count,
                                 const std::string& device_identity, std::string cache_dir)
    : plugin_(plugin),
      client_(std::move(client)),
      platform_(platform),
      device_count_(device_count),
      disk_cache_(std::move(cache_dir)),
      identity_(text("pjrt\n", device_identity, '\n', processor_features(), '\n',
                     environment("XLA_FLAGS"), '\n', environment("LIBTPU_INIT_ARGS"), '\n')) {}

ExecutableHandle ExecutableCache::own(PJRT_LoadedExecutable* executable) const {
  return {executable, [plugin = plugin_, client = client_](PJRT_LoadedExecutable* owned) {
            auto args = BELLOWS_PJRT_ARGS(PJRT_LoadedExecutable_Destroy, .executable = owned);
            plugin.succeeded(plugin->PJRT_LoadedExecutable_Destroy(&args));
          }};
}

ExecutableCache::Loaded ExecutableCache::load_shared(const Module& module) {
  if (ExecutableHandle known = shared_[module.text].lock()) return {std::move(known), false};
  std::erase_if(shared_, [](const auto& entry) { return entry.second.expired(); });
  Loaded loaded = load(module);
  shared_[module.text] = loaded.executable;
  return loaded;
}

ExecutableCache::Loaded ExecutableCache::load(const Module& module) {
  const std::string options = compile_options(module, platform_, device_count_);
  const std::string key = identity_ + options + '\n' + module.text;
  Loaded loaded{read_executable(key), false};
  if (!loaded.executable) {
    loaded = {compile(module.text, options), true};
    write_executable(key, loaded.executable);
  }
  keep_loaded(loaded.executable);
  return loaded;
}

void ExecutableCache::keep_loaded(const ExecutableHandle& executable) {
  std::erase(loaded_, executable);
  if (loaded_.size() == kMaxLoaded) loaded_.erase(loaded_.begin());
  loaded_.push_back(executable);
}

ExecutableHandle ExecutableCache::compile(const std::string& stablehlo,
                                          const std::string& options) {
  constexpr std::string_view kFormat = "mlir";
  const PJRT_Program program{.struct_size = PJRT_Program_STRUCT_SIZE,
                             .code = const_cast<char*>(stablehlo.data()),
                             .code_size = stablehlo.size(),
                             .format = kFormat.data(),
                             .format_size = kFormat.size()};
  auto args =
      BELLOWS_PJRT_ARGS(PJRT_Client_Compile, .client = client_.get(), .program = &program,
                        .compile_options = options.data(), .compile_options_size = options.size());
  plugin_.check(plugin_->PJRT_Client_Compile(&args), "compile a graph");
  return own(args.executable);
}

ExecutableHandle ExecutableCache::read_executable(const std::string& key) {
  const auto bytes = disk_cache_.read(key);
  if (!bytes) return nullptr;
  auto args = BELLOWS_PJRT_ARGS(PJRT_Executable_DeserializeAndLoad, .client = client_.get(),
                                .serialized_executable = bytes->data(),
                                .serialized_executable_size = bytes->size());
  if (!plugin_.succeeded(plugin_->PJRT_Executable_DeserializeAndLoad(&args))) return nullptr;
  return own(args.loaded_executable);
}

std::shared_ptr<PJRT_Executable> ExecutableCache::unloaded(
    const ExecutableHandle& executable) const {
  auto get =
      BELLOWS_PJRT_ARGS(PJRT_LoadedExecutable_GetExecutable, .loaded_executable = executable.get());
  if (!plugin_.succeeded(plugin_->PJRT_LoadedExecutable_GetExecutable(&get))) return nullptr;
  return {get.executable, [plugin = plugin_](PJRT_Executable* owned) {
            auto args = BELLOWS_PJRT_ARGS(PJRT_Executable_Destroy, .executable = owned);
            plugin.succeeded(plugin->PJRT_Executable_Destroy(&args));
          }};
}

// A plugin need not be able to serialize, and then nothing is kept.
void ExecutableCache::write_executable(const std::string& key, const ExecutableHandle& executable) {
  const auto program = unloaded(executable);
  if (!program) return;
  auto serialize = BELLOWS_PJRT_ARGS(PJRT_Executable_Serialize, .executable = program.get());
  if (!plugin_.succeeded(plugin_->PJRT_Executable_Serialize(&serialize))) return;
  disk_cache_.write(key, {serialize.serialized_bytes, serialize.serialized_bytes_size});
  serialize.serialized_executable_deleter(serialize.serialized_executable);
}

std::optional<int64_t> ExecutableCache::working_bytes(const ExecutableHandle& executable) const {
  const auto program = unloaded(executable);
  if (!program) return std::nullopt;
  // Later plugins refuse a struct that is shorter than their own, which has grown.
  struct {
    PJRT_Executable_GetCompiledMemoryStats_Args known;
    int64_t later_fields[32];
  } extended{};
  auto& stats = extended.known;
  stats = {.struct_size = sizeof(extended), .executable = program.get()};
  if (!plugin_.succeeded(plugin_->PJRT_Executable_GetCompiledMemoryStats(&stats))) {
    return std::nullopt;
  }
  return stats.temp_size_in_bytes + stats.output_size_in_bytes - stats.alias_size_in_bytes;
}

std::vector<Sharding> ExecutableCache::result_shardings(const ExecutableHandle& executable,
                                                        int count) const {
  if (device_count_ == 1) return std::vector<Sharding>(count);
  constexpr const char* kAction = "show how it has partitioned a graph";
  const auto compiled = unloaded(executable);
  if (!compiled) fail(ErrorKind::Runtime, "the PJRT plugin cannot ", kAction);
  PJRT_Program program{.struct_size = PJRT_Program_STRUCT_SIZE};
  auto args = BELLOWS_PJRT_ARGS(PJRT_Executable_OptimizedProgram, .executable = compiled.get(),
                                .program = &program);
  // The first call gives only the length.
  plugin_.check(plugin_->PJRT_Executable_OptimizedProgram(&args), kAction);
  std::string bytes(program.code_size, 0);
  program.code = bytes.data();
  plugin_.check(plugin_->PJRT_Executable_OptimizedProgram(&args), kAction);
  ensure(std::string_view(program.format, program.format_size) == "hlo_with_config",
         "the PJRT plugin shows its programs in an unknown format");
  return read_result_shardings(bytes, count);
}

}  // namespace bellows::pjrt
