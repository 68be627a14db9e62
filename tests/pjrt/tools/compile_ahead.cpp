// Compiles a module for a GPU that is only described, and prints the bytes of its temporaries.
//
//   compile_ahead PLUGIN DESCRIPTION MODULE OPTIONS

#include <dlfcn.h>
#include <pjrt_c_api.h>

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>
#include <string_view>

namespace {

std::string read_file(const char* path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

PJRT_NamedValue string_option(std::string_view name, std::string_view value) {
  return {.struct_size = PJRT_NamedValue_STRUCT_SIZE,
          .name = name.data(),
          .name_size = name.size(),
          .type = PJRT_NamedValue_kString,
          .string_value = value.data(),
          .value_size = value.size()};
}

[[noreturn]] void finish(std::ostream& stream, std::string_view line, int status) {
  stream << line << '\n' << std::flush;
  std::_Exit(status);
}

void check(const PJRT_Api& api, PJRT_Error* error) {
  if (error == nullptr) return;
  PJRT_Error_Message_Args args{.struct_size = PJRT_Error_Message_Args_STRUCT_SIZE, .error = error};
  api.PJRT_Error_Message(&args);
  finish(std::cerr, {args.message, args.message_size}, 1);
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 5) finish(std::cerr, "usage: compile_ahead PLUGIN DESCRIPTION MODULE OPTIONS", 2);
  void* library = dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) finish(std::cerr, dlerror(), 1);
  const PJRT_Api& api = *reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"))();
  PJRT_Plugin_Initialize_Args initialize{.struct_size = PJRT_Plugin_Initialize_Args_STRUCT_SIZE};
  check(api, api.PJRT_Plugin_Initialize(&initialize));

  const std::string description = read_file(arguments[2]);
  const PJRT_NamedValue one_gpu[] = {string_option("topology", "1x1x1"),
                                     string_option("target_config", description)};
  PJRT_TopologyDescription_Create_Args describe{
      .struct_size = PJRT_TopologyDescription_Create_Args_STRUCT_SIZE,
      .topology_name = "",
      .create_options = one_gpu,
      .num_options = std::size(one_gpu)};
  check(api, api.PJRT_TopologyDescription_Create(&describe));

  constexpr std::string_view kFormat = "mlir";
  std::string module = read_file(arguments[3]);
  const std::string options = read_file(arguments[4]);
  const PJRT_Program program{.struct_size = PJRT_Program_STRUCT_SIZE,
                             .code = module.data(),
                             .code_size = module.size(),
                             .format = kFormat.data(),
                             .format_size = kFormat.size()};
  PJRT_Compile_Args compile{.struct_size = PJRT_Compile_Args_STRUCT_SIZE,
                            .topology = describe.topology,
                            .program = &program,
                            .compile_options = options.data(),
                            .compile_options_size = options.size()};
  check(api, api.PJRT_Compile(&compile));

  // The plugin's struct is longer than the header's.
  struct {
    PJRT_Executable_GetCompiledMemoryStats_Args known;
    int64_t later_fields[32];
  } memory{};
  memory.known = {.struct_size = sizeof(memory), .executable = compile.executable};
  check(api, api.PJRT_Executable_GetCompiledMemoryStats(&memory.known));
  finish(std::cout, std::to_string(memory.known.temp_size_in_bytes), 0);
}
