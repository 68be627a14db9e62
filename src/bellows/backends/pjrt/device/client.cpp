#include "bellows/backends/pjrt/device/client.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "bellows/support/error.h"

namespace bellows::pjrt {
namespace {

// Each execution that waits its turn holds its inputs, so the host must not run far ahead.
constexpr size_t kMaxRunning = 4;

PJRT_Buffer_Type buffer_type(DType dtype) {
  switch (dtype) {
    case DType::Bool:
      return PJRT_Buffer_Type_PRED;
    case DType::U8:
      return PJRT_Buffer_Type_U8;
    case DType::I8:
      return PJRT_Buffer_Type_S8;
    case DType::I16:
      return PJRT_Buffer_Type_S16;
    case DType::I32:
      return PJRT_Buffer_Type_S32;
    case DType::I64:
      return PJRT_Buffer_Type_S64;
    case DType::F16:
      return PJRT_Buffer_Type_F16;
    case DType::BF16:
      return PJRT_Buffer_Type_BF16;
    case DType::F32:
      return PJRT_Buffer_Type_F32;
    case DType::F64:
      return PJRT_Buffer_Type_F64;
  }
  std::abort();
}

// A plugin's version string need not change from build to build.
std::string describe_file(const std::string& path) {
  return text(std::filesystem::canonical(path), ' ', std::filesystem::file_size(path), ' ',
              std::filesystem::last_write_time(path).time_since_epoch().count());
}

}  // namespace

Client::Client(const std::string& plugin_path, const DeviceClaim& claim, std::string cache_dir)
    : plugin_(plugin_path), process_(getpid()) {
  plugin_.initialise();
  auto create =
      BELLOWS_PJRT_ARGS(PJRT_Client_Create, .create_options = claim.client_options().data(),
                        .num_options = claim.client_options().size());
  plugin_.check(plugin_->PJRT_Client_Create(&create), "open its device");
  client_.reset(create.client, [plugin = plugin_](PJRT_Client* client) {
    auto args = BELLOWS_PJRT_ARGS(PJRT_Client_Destroy, .client = client);
    plugin.succeeded(plugin->PJRT_Client_Destroy(&args));
  });
  auto devices = BELLOWS_PJRT_ARGS(PJRT_Client_AddressableDevices, .client = client_.get());
  plugin_.check(plugin_->PJRT_Client_AddressableDevices(&devices), "list its devices");
  if (devices.num_addressable_devices == 0) {
    fail(ErrorKind::Runtime, "the PJRT plugin '", plugin_path, "' found no device");
  }
  devices_.assign(devices.addressable_devices,
                  devices.addressable_devices +
                      (claim.is_for_one_device() ? 1 : devices.num_addressable_devices));
  auto name = BELLOWS_PJRT_ARGS(PJRT_Client_PlatformName, .client = client_.get());
  plugin_.check(plugin_->PJRT_Client_PlatformName(&name), "name its platform");
  const std::string_view platform(name.platform_name, name.platform_name_size);
  platform_ = platform == "cpu"    ? Platform::Cpu
              : platform == "cuda" ? Platform::Cuda
                                   : Platform::Other;
  // A serialized executable names its device.
  executables_ = std::make_unique<ExecutableCache>(
      plugin_, client_, platform_, device_count(),
      text(describe_file(plugin_path), '\n', describe_device(), '\n', claim.ordinal()),
      std::move(cache_dir));
}

Client::~Client() {
  wait();
  if (getpid() != process_) return;
  for (const Transfer& transfer : transfers_) plugin_.succeeded(await(transfer.done));
}

// The plugin's threads do not survive a fork, so a child would wait for them forever.
void Client::check_process() const {
  if (getpid() == process_) return;
  fail(ErrorKind::Runtime,
       "a PJRT device cannot be used in a forked process; start the process with 'spawn'");
}

ExecutableCache& Client::executables() {
  check_process();
  return *executables_;
}

std::string Client::describe_device() const {
  auto version = BELLOWS_PJRT_ARGS(PJRT_Client_PlatformVersion, .client = client_.get());
  plugin_.check(plugin_->PJRT_Client_PlatformVersion(&version), "give its version");
  return text(std::string_view(version.platform_version, version.platform_version_size), ' ',
              device_kind());
}

std::string Client::device_kind() const {
  constexpr const char* kAction = "describe its device";
  auto description = BELLOWS_PJRT_ARGS(PJRT_Device_GetDescription, .device = devices_[0]);
  plugin_.check(plugin_->PJRT_Device_GetDescription(&description), kAction);
  auto kind = BELLOWS_PJRT_ARGS(PJRT_DeviceDescription_Kind,
                                .device_description = description.device_description);
  plugin_.check(plugin_->PJRT_DeviceDescription_Kind(&kind), kAction);
  return {kind.device_kind, kind.device_kind_size};
}

std::optional<PJRT_Device_MemoryStats_Args> Client::memory_stats() const {
  auto stats = BELLOWS_PJRT_ARGS(PJRT_Device_MemoryStats, .device = devices_[0]);
  if (platform_ == Platform::Cpu || !plugin_.succeeded(plugin_->PJRT_Device_MemoryStats(&stats))) {
    return std::nullopt;
  }
  return stats;
}

std::optional<Hardware> Client::hardware() const {
  const auto stats = memory_stats();
  if (!stats || !stats->bytes_limit_is_set) return std::nullopt;
  return Hardware{device_kind(), stats->bytes_limit,
                  std::max<int64_t>(stats->bytes_limit - stats->bytes_in_use, 0)};
}

DeviceMemory* Client::device_memory() {
  const auto stats = getpid() == process_ ? memory_stats() : std::nullopt;
  if (!stats) return nullptr;
  auto& [allocated, reserved] = memory_;
  allocated.change(stats->bytes_in_use - allocated.current);
  if (stats->peak_bytes_in_use_is_set && stats->peak_bytes_in_use > lifetime_peak_) {
    lifetime_peak_ = stats->peak_bytes_in_use;
    allocated.peak = std::max(allocated.peak, lifetime_peak_);
  }
  const int64_t pool = stats->pool_bytes_is_set ? stats->pool_bytes : stats->bytes_in_use;
  reserved.change(pool - reserved.current);
  return &memory_;
}

// From the end of the run on, its results count as the buffers that they are.
void Client::note_working_bytes(int64_t bytes) {
  count_device_memory(bytes * device_count());
  count_device_memory(-bytes * device_count());
  if (DeviceMemory* memory = device_memory()) {
    Tally& allocated = memory->allocated_bytes;
    allocated.peak = std::max(allocated.peak, allocated.current + bytes);
  }
}

BufferHandle Client::own(PJRT_Buffer* buffer) const {
  return {buffer, [plugin = plugin_, client = client_](PJRT_Buffer* owned) {
            auto args = BELLOWS_PJRT_ARGS(PJRT_Buffer_Destroy, .buffer = owned);
            plugin.succeeded(plugin->PJRT_Buffer_Destroy(&args));
          }};
}

Client::EventHandle Client::own(PJRT_Event* event) const {
  return {event, [plugin = plugin_, client = client_](PJRT_Event* owned) {
            auto args = BELLOWS_PJRT_ARGS(PJRT_Event_Destroy, .event = owned);
            plugin.succeeded(plugin->PJRT_Event_Destroy(&args));
          }};
}

PJRT_Error* Client::await(const EventHandle& event) const {
  auto args = BELLOWS_PJRT_ARGS(PJRT_Event_Await, .event = event.get());
  return plugin_->PJRT_Event_Await(&args);
}

std::pair<BufferHandle, Client::EventHandle> Client::start_upload(
    const void* elements, DType dtype, ArrayRef<int64_t> shape, int device,
    PJRT_HostBufferSemantics semantics) {
  check_process();
  auto args =
      BELLOWS_PJRT_ARGS(PJRT_Client_BufferFromHostBuffer, .client = client_.get(), .data = elements,
                        .type = buffer_type(dtype), .dims = shape.data(), .num_dims = shape.size(),
                        .host_buffer_semantics = semantics, .device = devices_[device]);
  plugin_.check(plugin_->PJRT_Client_BufferFromHostBuffer(&args), "take a tensor");
  return {own(args.buffer), own(args.done_with_host_buffer)};
}

BufferHandle Client::upload(const void* elements, DType dtype, ArrayRef<int64_t> shape,
                            int device) {
  return start_upload(elements, dtype, shape, device,
                      PJRT_HostBufferSemantics_kImmutableOnlyDuringCall)
      .first;
}

Buffers Client::upload_to_each(const void* elements, DType dtype, ArrayRef<int64_t> shape) {
  Buffers buffers;
  for (int device = 0; device < device_count(); ++device) {
    buffers.push_back(upload(elements, dtype, shape, device));
  }
  return buffers;
}

BufferHandle Client::hand_over(Memory& elements, DType dtype, ArrayRef<int64_t> shape, int device) {
  // On a CPU, two copies at once would only raise the peak.
  const auto semantics = platform_ == Platform::Cpu
                             ? PJRT_HostBufferSemantics_kImmutableOnlyDuringCall
                             : PJRT_HostBufferSemantics_kImmutableUntilTransferCompletes;
  auto [buffer, done] = start_upload(elements.get(), dtype, shape, device, semantics);
  transfers_.push_back({std::move(done), std::move(elements)});
  release_finished_transfers();
  return buffer;
}

void Client::release_finished_transfers() {
  for (; !transfers_.empty(); transfers_.pop_front()) {
    auto args = BELLOWS_PJRT_ARGS(PJRT_Event_IsReady, .event = transfers_.front().done.get());
    if (!plugin_.succeeded(plugin_->PJRT_Event_IsReady(&args)) || !args.is_ready) return;
  }
}

void Client::download(const BufferHandle& buffer, int rank, void* elements, int64_t bytes) {
  if (bytes == 0) return;
  check_process();
  // Without a layout the elements would come in the device's own, which may be tiled.
  Lengths minor_to_major(rank);
  std::iota(minor_to_major.rbegin(), minor_to_major.rend(), 0);
  PJRT_Buffer_MemoryLayout row_major{
      .struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE,
      .tiled = {.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE,
                .minor_to_major = minor_to_major.data(),
                .minor_to_major_size = minor_to_major.size()},
      .type = PJRT_Buffer_MemoryLayout_Type_Tiled};
  auto args =
      BELLOWS_PJRT_ARGS(PJRT_Buffer_ToHostBuffer, .src = buffer.get(), .host_layout = &row_major,
                        .dst = elements, .dst_size = static_cast<size_t>(bytes));
  plugin_.check(plugin_->PJRT_Buffer_ToHostBuffer(&args), "compute a tensor");
  plugin_.check(await(own(args.event)), "compute a tensor");
  release_finished_transfers();
}

std::vector<Buffers> Client::execute(const ExecutableHandle& executable,
                                     ArrayRef<Buffers> arguments, ArrayRef<int64_t> kept,
                                     int result_count) {
  check_process();
  executables_->keep_loaded(executable);
  limit_running(kMaxRunning - 1);
  PJRT_ExecuteOptions options{.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE,
                              .non_donatable_input_indices = kept.data(),
                              .num_non_donatable_input_indices = kept.size()};
  // For each device, its arguments and then room for its results.
  const size_t row_length = arguments.size() + result_count;
  std::vector<PJRT_Buffer*> rows(devices_.size() * row_length);
  SmallVector<PJRT_Buffer* const*, 1> argument_lists;
  SmallVector<PJRT_Buffer**, 1> result_lists;
  for (int device = 0; device < device_count(); ++device) {
    PJRT_Buffer** place = rows.data() + device * row_length;
    argument_lists.push_back(place);
    for (const Buffers& argument : arguments) *place++ = argument[device].get();
    result_lists.push_back(place);
  }
  SmallVector<PJRT_Event*, 1> done(devices_.size());
  auto args =
      BELLOWS_PJRT_ARGS(PJRT_LoadedExecutable_Execute, .executable = executable.get(),
                        .options = &options, .argument_lists = argument_lists.data(),
                        .num_devices = devices_.size(), .num_args = arguments.size(),
                        .output_lists = result_lists.data(), .device_complete_events = done.data());
  plugin_.check(plugin_->PJRT_LoadedExecutable_Execute(&args), "run a graph");
  running_.emplace_back();
  std::vector<Buffers> results(result_count);
  for (int device = 0; device < device_count(); ++device) {
    running_.back().push_back(own(done[device]));
    for (int i = 0; i < result_count; ++i) results[i].push_back(own(result_lists[device][i]));
  }
  return results;
}

void Client::wait_for_latest() {
  const auto latest = running_.back();
  wait();
  for (const EventHandle& done : latest) plugin_.check(await(done), "run a graph");
}

void Client::limit_running(size_t count) {
  if (getpid() != process_) return;
  for (; running_.size() > count; running_.pop_front()) {
    for (const EventHandle& done : running_.front()) plugin_.succeeded(await(done));
  }
  release_finished_transfers();
}

}  // namespace bellows::pjrt
