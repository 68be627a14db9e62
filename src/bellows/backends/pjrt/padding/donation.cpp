#include "bellows/backends/pjrt/padding/donation.h"

#include <algorithm>

namespace bellows::pjrt {
namespace {

// An optimizer's formula is shorter than this, and the search must stay linear.
constexpr size_t kMaxVisited = 64;

ArrayRef<int> updated_operands(const Instruction& instruction) {
  if (is_elementwise(instruction.prim)) return instruction.operands;
  switch (instruction.prim) {
    case Prim::Check:
    case Prim::Shard:
    case Prim::Reshape:
    case Prim::UpdateSlice:
    case Prim::Scatter:
      return ArrayRef<int>(instruction.operands).take_front();
    default:
      return {};
  }
}

}  // namespace

std::vector<int> pair_donations(const Program& program, const Padding& padding) {
  // Paired inputs, and outputs, which account for the inputs behind them.
  std::vector<bool> is_taken(program.instructions.size());
  for (const int output : program.outputs) is_taken[output] = true;

  const auto nearest_donor = [&](int output) {
    const Lengths shape = capacities_of(padding.padded_dims[output]);
    std::vector<int> queue{output};
    for (size_t i = 0; i < std::min(queue.size(), kMaxVisited); ++i) {
      const Instruction& instruction = program.instructions[queue[i]];
      if (instruction.donated && instruction.dtype == program.instructions[output].dtype &&
          capacities_of(padding.padded_dims[queue[i]]) == shape) {
        return queue[i];
      }
      for (const int id : updated_operands(instruction)) {
        const bool is_spread = program.instructions[id].rank() == 0 && !shape.empty();
        if (!is_taken[id] && !is_spread && std::ranges::find(queue, id) == queue.end()) {
          queue.push_back(id);
        }
      }
    }
    return -1;
  };

  std::vector<int> donors;
  for (const int output : program.outputs) {
    donors.push_back(nearest_donor(output));
    if (donors.back() >= 0) is_taken[donors.back()] = true;
  }
  return donors;
}

}  // namespace bellows::pjrt
