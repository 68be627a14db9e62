#include "bellows/backends/pjrt/backend.h"

#include "bellows/backends/pjrt/device/executable.h"
#include "bellows/backends/pjrt/emit/module.h"
#include "bellows/backends/pjrt/padding/capacity_policy.h"
#include "bellows/passes/passes.h"

namespace bellows {

std::string stablehlo_text(const Program& recorded, const SideTable& numbers) {
  Assumptions none(numbers);
  const Program program = remove_dead_code(multiply_narrow_floats(recorded, none), none);
  const auto roles = pjrt::find_size_roles(program, count_of(numbers.slots));
  const auto padding = pjrt::CapacityPolicy(program, roles, numbers.slots).choose_bounds();
  int device_count = 1;
  for (const Instruction& instruction : program.instructions) {
    if (instruction.prim != Prim::Shard) continue;
    device_count = std::max(device_count, count_of(instruction.attrs.as<Sharding>().devices));
  }
  return emit_module(program, roles, padding,
                     {.device_count = device_count,
                      .parameters = numbers.parameters,
                      .inlines_parameters = true})
      .text;
}

#ifdef BELLOWS_WITHOUT_PJRT
std::unique_ptr<Backend> make_pjrt_backend(const Options& /*options*/,
                                           const std::string& /*plugin_path*/,
                                           const std::string& /*hardware*/, int /*device_count*/) {
  fail(ErrorKind::Unsupported,
       "this build of Bellows cannot load PJRT plugins: install xla-cpu-pjrt, which has their "
       "header, and build it again");
}
#else
std::unique_ptr<Backend> make_pjrt_backend(const Options& options, const std::string& plugin_path,
                                           const std::string& hardware, int device_count) {
  return pjrt::make_backend(options, plugin_path, hardware, device_count);
}
#endif

}  // namespace bellows
