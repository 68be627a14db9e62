// A PJRT plugin that runs everything on the one in REAL_PLUGIN, and poses as the platform that
// POSE_AS names, with DEVICE_BYTES of memory. Into the folder RECORD_TO it writes each module and
// its options, and a line of `calls.txt` for each call that a test may ask about. While
// REFUSE is set, it records modules and fails to compile them.

#include <dlfcn.h>
#include <pjrt_c_api.h>

#include <cstdlib>
#include <fstream>
#include <map>
#include <string>
#include <string_view>

namespace {

const PJRT_Api* real_api = nullptr;

struct State {
  std::string platform;
  int modules = 0;
  int executions = 0;
  std::map<PJRT_LoadedExecutable*, int> module_of;
  std::map<PJRT_Event*, int> execution_of;
  std::map<PJRT_Buffer*, int64_t> bytes_of;
};

// Buffers are still freed while the process ends.
State& state() {
  static auto* const instance = new State;
  return *instance;
}

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::ofstream file(const std::string& name) {
  return std::ofstream(setting("RECORD_TO") + "/" + name, std::ios::app | std::ios::binary);
}

template <typename... Words>
void note(const Words&... words) {
  std::ofstream calls = file("calls.txt");
  ((calls << words << ' '), ...) << '\n';
}

void note_option(const PJRT_NamedValue& option) {
  const std::string_view name(option.name, option.name_size);
  if (option.type == PJRT_NamedValue_kBool) note("option", name, option.bool_value);
  if (option.type == PJRT_NamedValue_kFloat) note("option", name, option.float_value);
  if (option.type == PJRT_NamedValue_kString) {
    note("option", name, std::string_view(option.string_value, option.value_size));
  }
  for (size_t i = 0; option.type == PJRT_NamedValue_kInt64List && i < option.value_size; ++i) {
    note("option", name, option.int64_array_value[i]);
  }
}

PJRT_Error* create_client(PJRT_Client_Create_Args* args) {
  for (size_t i = 0; i < args->num_options; ++i) note_option(args->create_options[i]);
  args->num_options = 0;
  return real_api->PJRT_Client_Create(args);
}

PJRT_Error* name_platform(PJRT_Client_PlatformName_Args* args) {
  args->platform_name = state().platform.data();
  args->platform_name_size = state().platform.size();
  return nullptr;
}

PJRT_Error* compile(PJRT_Client_Compile_Args* args) {
  const int module = state().modules++;
  const std::string name = std::to_string(module);
  file(name + ".mlir") << std::string_view(args->program->code, args->program->code_size);
  file(name + ".options") << std::string_view(args->compile_options, args->compile_options_size);
  // A struct that is too small is the simplest way to an error of the real plugin's own making.
  PJRT_Client_Compile_Args too_small{};
  PJRT_Error* error = real_api->PJRT_Client_Compile(setting("REFUSE").empty() ? args : &too_small);
  if (error == nullptr) state().module_of[args->executable] = module;
  note(error == nullptr ? "compile" : "refuse", module);
  return error;
}

void count_bytes(PJRT_Buffer* buffer) {
  PJRT_Buffer_OnDeviceSizeInBytes_Args size{
      .struct_size = PJRT_Buffer_OnDeviceSizeInBytes_Args_STRUCT_SIZE, .buffer = buffer};
  real_api->PJRT_Buffer_OnDeviceSizeInBytes(&size);
  state().bytes_of[buffer] = static_cast<int64_t>(size.on_device_size_in_bytes);
}

PJRT_Error* upload(PJRT_Client_BufferFromHostBuffer_Args* args) {
  PJRT_Error* error = real_api->PJRT_Client_BufferFromHostBuffer(args);
  if (error != nullptr) return error;
  count_bytes(args->buffer);
  const bool is_copied =
      args->host_buffer_semantics == PJRT_HostBufferSemantics_kImmutableOnlyDuringCall;
  note("upload", state().bytes_of[args->buffer], is_copied ? "copied" : "handed_over");
  return nullptr;
}

PJRT_Error* download(PJRT_Buffer_ToHostBuffer_Args* args) {
  note("download", args->dst_size);
  return real_api->PJRT_Buffer_ToHostBuffer(args);
}

PJRT_Error* destroy_buffer(PJRT_Buffer_Destroy_Args* args) {
  state().bytes_of.erase(args->buffer);
  return real_api->PJRT_Buffer_Destroy(args);
}

size_t count_results(PJRT_LoadedExecutable* loaded) {
  PJRT_LoadedExecutable_GetExecutable_Args get{
      .struct_size = PJRT_LoadedExecutable_GetExecutable_Args_STRUCT_SIZE,
      .loaded_executable = loaded};
  real_api->PJRT_LoadedExecutable_GetExecutable(&get);
  PJRT_Executable_NumOutputs_Args count{.struct_size = PJRT_Executable_NumOutputs_Args_STRUCT_SIZE,
                                        .executable = get.executable};
  real_api->PJRT_Executable_NumOutputs(&count);
  PJRT_Executable_Destroy_Args destroy{.struct_size = PJRT_Executable_Destroy_Args_STRUCT_SIZE,
                                       .executable = get.executable};
  real_api->PJRT_Executable_Destroy(&destroy);
  return count.num_outputs;
}

// The line gives the module, and how many inputs were kept from donation.
PJRT_Error* execute(PJRT_LoadedExecutable_Execute_Args* args) {
  note("execute", state().module_of[args->executable],
       args->options->num_non_donatable_input_indices);
  PJRT_Error* error = real_api->PJRT_LoadedExecutable_Execute(args);
  if (error != nullptr) return error;
  state().execution_of[args->device_complete_events[0]] = ++state().executions;
  for (size_t i = 0, count = count_results(args->executable); i < count; ++i) {
    count_bytes(args->output_lists[0][i]);
  }
  return nullptr;
}

// The line gives how many executions were started after the awaited one.
PJRT_Error* await(PJRT_Event_Await_Args* args) {
  const auto found = state().execution_of.find(args->event);
  note("await", found == state().execution_of.end() ? 0 : state().executions - found->second);
  return real_api->PJRT_Event_Await(args);
}

PJRT_Error* destroy_event(PJRT_Event_Destroy_Args* args) {
  state().execution_of.erase(args->event);
  return real_api->PJRT_Event_Destroy(args);
}

PJRT_Error* report_memory(PJRT_Device_MemoryStats_Args* args) {
  args->bytes_in_use = 0;
  for (const auto& [buffer, bytes] : state().bytes_of) args->bytes_in_use += bytes;
  args->bytes_limit = std::stoll(setting("DEVICE_BYTES"));
  args->bytes_limit_is_set = true;
  return nullptr;
}

// A module that came from the disk would not be recorded.
PJRT_Error* refuse_to_serialize(PJRT_Executable_Serialize_Args* /*args*/) {
  PJRT_Executable_Serialize_Args too_small{};
  return real_api->PJRT_Executable_Serialize(&too_small);
}

}  // namespace

extern "C" const PJRT_Api* GetPjrtApi() {
  note("load");
  for (const char* name : {"TPU_VISIBLE_CHIPS", "TPU_CHIPS_PER_PROCESS_BOUNDS",
                           "TPU_PROCESS_BOUNDS", "ALLOW_MULTIPLE_LIBTPU_LOAD"}) {
    if (!setting(name).empty()) note("variable", name, setting(name));
  }
  void* library = dlopen(setting("REAL_PLUGIN").c_str(), RTLD_NOW | RTLD_LOCAL);
  real_api = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"))();
  state().platform = setting("POSE_AS");
  static PJRT_Api api = *real_api;
  api.PJRT_Client_Create = create_client;
  api.PJRT_Client_PlatformName = name_platform;
  api.PJRT_Client_Compile = compile;
  api.PJRT_Client_BufferFromHostBuffer = upload;
  api.PJRT_Buffer_ToHostBuffer = download;
  api.PJRT_Buffer_Destroy = destroy_buffer;
  api.PJRT_LoadedExecutable_Execute = execute;
  api.PJRT_Event_Await = await;
  api.PJRT_Event_Destroy = destroy_event;
  api.PJRT_Device_MemoryStats = report_memory;
  api.PJRT_Executable_Serialize = refuse_to_serialize;
  return &api;
}
