// A PJRT plugin that forwards to the one in REAL_PLUGIN, with the fault that FAULT names.

#include <dlfcn.h>
#include <pjrt_c_api.h>

#include <cstdlib>
#include <string>

namespace {

const PJRT_Api* real_api = nullptr;

PJRT_Error* compile_nonsense(PJRT_Client_Compile_Args* args) {
  std::string code = "this is not StableHLO";
  PJRT_Program program = *args->program;
  program.code = code.data();
  program.code_size = code.size();
  PJRT_Client_Compile_Args changed = *args;
  changed.program = &program;
  return real_api->PJRT_Client_Compile(&changed);
}

PJRT_Error* refuse_sines(PJRT_Client_Compile_Args* args) {
  const std::string code(args->program->code, args->program->code_size);
  return code.find("stablehlo.sine") == std::string::npos ? real_api->PJRT_Client_Compile(args)
                                                          : compile_nonsense(args);
}

PJRT_Error* refuse_to_serialize(PJRT_Executable_Serialize_Args* /*args*/) {
  // The simplest way to an error of the real plugin's own making.
  PJRT_Executable_Serialize_Args too_small{};
  return real_api->PJRT_Executable_Serialize(&too_small);
}

}  // namespace

extern "C" const PJRT_Api* GetPjrtApi() {
  void* library = dlopen(std::getenv("REAL_PLUGIN"), RTLD_NOW | RTLD_LOCAL);
  real_api = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"))();
  static PJRT_Api api = *real_api;
  const std::string fault = std::getenv("FAULT");
  if (fault == "old") api.pjrt_api_version.minor_version = 10;
  if (fault == "incompatible") api.pjrt_api_version.major_version += 1;
  if (fault == "compile") api.PJRT_Client_Compile = compile_nonsense;
  if (fault == "sine") api.PJRT_Client_Compile = refuse_sines;
  if (fault == "serialize") api.PJRT_Executable_Serialize = refuse_to_serialize;
  return &api;
}
