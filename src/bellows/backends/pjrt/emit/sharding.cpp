#include "bellows/backends/pjrt/emit/sharding.h"

#include "bellows/support/error.h"

namespace bellows::pjrt {

std::string sharding_text(const Sharding& sharding) {
  if (sharding.is_replicated()) return "{replicated}";
  Lengths tiles(sharding.tiles.begin(), sharding.tiles.end());
  const int64_t copies = count_of(sharding.devices) / element_count(tiles);
  if (copies > 1) tiles.push_back(copies);
  const auto compact = [](std::string list) {
    std::erase(list, ' ');
    return list;
  };
  return text("{devices=[", compact(joined(tiles)), "]", compact(joined(sharding.devices)),
              copies > 1 ? " last_tile_dim_replicate}" : "}");
}

std::string sharding_attribute(const Sharding& sharding) {
  return text("mhlo.sharding = \"", sharding_text(sharding), "\"");
}

Tensor constrained(const Tensor& x, const Sharding& sharding) {
  return x.function->add(
      "stablehlo.custom_call", {x},
      text("{call_target_name = \"Sharding\", ", sharding_attribute(sharding), "}"), x.dtype,
      x.shape);
}

std::vector<std::optional<Sharding>> evident_shardings(const Program& program,
                                                       const std::map<int, Sharding>& inputs) {
  std::vector<std::optional<Sharding>> shardings(program.instructions.size());
  for (const auto& [id, sharding] : inputs) shardings[id] = sharding;
  for (int id = 0; id < count_of(shardings); ++id) {
    const Instruction& instruction = program.instructions[id];
    if (instruction.prim == Prim::Shard) shardings[id] = instruction.attrs.as<Sharding>();
    if (!is_elementwise(instruction.prim)) continue;
    for (const int operand : instruction.operands) {
      const std::optional<Sharding>& given = shardings[operand];
      if (!shardings[id] && given && !given->is_replicated()) shardings[id] = given;
    }
  }
  return shardings;
}

}  // namespace bellows::pjrt
