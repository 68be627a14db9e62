#include "bellows/passes/simplify.h"

#include <map>
#include <numeric>

#include "bellows/ir/program/verify.h"
#include "bellows/support/options.h"

namespace bellows {
namespace {

struct Pass {
  const char* name;
  void (*run)(Program&);
};

constexpr Pass kPasses[] = {
    {"share_repeated_indices", share_repeated_indices},
    {"accumulate_into_addend", accumulate_into_addend},
};

bool is_zeros(const Program& program, int id) {
  const Instruction& instruction = program.instructions[id];
  if (instruction.prim == Prim::Broadcast) return is_zeros(program, instruction.operands[0]);
  return instruction.prim == Prim::Constant && instruction.bits == 0;
}

std::vector<int> count_uses(const Program& program) {
  std::vector<int> uses(program.instructions.size());
  for (const Instruction& instruction : program.instructions) {
    for (const int operand : instruction.operands) ++uses[operand];
  }
  for (const int output : program.outputs) ++uses[output];
  return uses;
}

}  // namespace

void share_repeated_indices(Program& program) {
  std::vector<int> shared(program.instructions.size());
  std::iota(shared.begin(), shared.end(), 0);
  std::map<std::vector<int64_t>, int> first_seen;
  for (int id = 0; id < count_of(shared); ++id) {
    Instruction& instruction = program.instructions[id];
    for (int& operand : instruction.operands) operand = shared[operand];
    const bool is_float_work = is_float(instruction.dtype) && !is_view(instruction.prim);
    if (is_float_work || instruction.prim == Prim::Check) continue;
    std::vector<int64_t> key{static_cast<int>(instruction.prim),
                             static_cast<int>(instruction.dtype),
                             static_cast<int64_t>(instruction.bits)};
    for (const Dims* part : {&instruction.operands, &instruction.shape, &instruction.attrs,
                             &instruction.sizes, &instruction.after}) {
      key.push_back(count_of(*part));
      key.insert(key.end(), part->begin(), part->end());
    }
    shared[id] = first_seen.emplace(std::move(key), id).first->second;
  }
}

void accumulate_into_addend(Program& program) {
  const std::vector<int> uses = count_uses(program);
  for (Instruction& sum : program.instructions) {
    if (sum.prim != Prim::Add) continue;
    for (const int side : {1, 0}) {
      const Instruction& scatter = program.instructions[sum.operands[side]];
      const int addend = sum.operands[1 - side];
      const bool matches = scatter.prim == Prim::Scatter && uses[sum.operands[side]] == 1 &&
                           scatter.attrs[scatter.rank()] == static_cast<int>(Combiner::Sum) &&
                           is_zeros(program, scatter.operands[0]) &&
                           program.instructions[addend].rank() == sum.rank() &&
                           scatter.rank() == sum.rank();
      if (!matches) continue;
      sum.prim = Prim::Scatter;
      sum.operands = scatter.operands;
      sum.operands[0] = addend;
      sum.attrs = scatter.attrs;
      sum.after.append(scatter.after);
      break;
    }
  }
}

void simplify(Program& program, ArrayRef<int64_t> slots) {
  if (options().check) verify(program, slots, "recording");
  for (const Pass& pass : kPasses) {
    pass.run(program);
    if (options().check) verify(program, slots, pass.name);
  }
}

std::vector<bool> find_live(const Program& program) {
  std::vector<bool> live(program.instructions.size());
  for (const int output : program.outputs) live[output] = true;
  for (int id = count_of(live) - 1; id >= 0; --id) {
    const Instruction& instruction = program.instructions[id];
    if (instruction.prim == Prim::Check) live[id] = true;
    if (!live[id]) continue;
    for (const int operand : instruction.operands) live[operand] = true;
  }
  return live;
}

}  // namespace bellows
