#include "bellows/schedule/flow.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <tuple>
#include <utility>

namespace bellows {
namespace {

// An update is small if its base is this many times larger.
constexpr double kSmallUpdateRatio = 8;
// The keys, and their positions in 64 bits.
constexpr double kSortCopies = 3;

Flow::Kind kind_of(const Instruction& instruction) {
  const Prim prim = instruction.prim;
  if (prim == Prim::Input) return Flow::Kind::Input;
  const bool is_fusible = is_elementwise(prim) || is_view(prim) || prim == Prim::Gather ||
                          prim == Prim::Check || prim == Prim::Shard ||
                          info(prim).category == Category::Source;
  return is_fusible ? Flow::Kind::Fusible : Flow::Kind::Stored;
}

// The inputs, and then the rest as recorded.
std::vector<int> recorded_order(const Program& program, ArrayRef<Recording> recordings) {
  std::vector<std::tuple<bool, uint64_t, int>> keys(recordings.size());
  for (int id = 0; id < count_of(keys); ++id) {
    keys[id] = {program.instructions[id].prim != Prim::Input, recordings[id].sequence, id};
  }
  std::ranges::sort(keys);
  std::vector<int> order;
  order.reserve(keys.size());
  for (const auto& key : keys) order.push_back(std::get<int>(key));
  return order;
}

bool needs_stored_operands(Prim prim, PassTarget target) {
  const Category category = info(prim).category;
  return (category == Category::Routine && prim != Prim::Check && prim != Prim::Shard) ||
         (category == Category::Reduction && !target.fuses_into_reductions);
}

bool takes_no_memory(Prim prim) {
  return is_rearrangement(prim) || has_several_results(prim) || prim == Prim::Barrier ||
         prim == Prim::Shard || (info(prim).category == Category::Source && prim != Prim::Input);
}

}  // namespace

Flow::Flow(const Program& program, ArrayRef<Recording> recordings, PassTarget target) {
  std::vector<bool> is_output(recordings.size());
  for (const int id : program.outputs) is_output[id] = true;
  std::vector<bool> defines_symbol(recordings.size());
  for (const SizeTerm& term : program.sizes) {
    if (term.kind == SizeTerm::Symbol) defines_symbol[term.left] = true;
  }

  items.reserve(recordings.size());
  // For each instruction, its item, or those that lie behind it.
  std::vector<Dims> items_of(recordings.size());
  for (const int id : recorded_order(program, recordings)) {
    const Instruction& instruction = program.instructions[id];
    Dims operands;
    // Nothing reads a barrier's anchor.
    const ArrayRef<int> read = instruction.operands;
    for (const int operand : instruction.prim == Prim::Barrier ? read.take_front() : read) {
      operands.append(items_of[operand]);
    }
    if (takes_no_memory(instruction.prim) && !is_output[id]) {
      items_of[id] = std::move(operands);
      continue;
    }
    Item item{id,
              instruction.prim,
              kind_of(instruction),
              recordings[id].bytes,
              recordings[id].is_tensor,
              needs_stored_operands(instruction.prim, target)};
    for (const int operand : operands) {
      Dims& users = items[operand].users;
      if (!users.empty() && users.back() == size()) continue;
      users.push_back(size());
      item.operands.push_back(operand);
    }
    const bool is_check = item.prim == Prim::Check && instruction.rank() == 0;
    item.is_kept = is_output[id] || is_check || (item.kind == Kind::Input && !instruction.donated);
    item.can_fail = item.prim == Prim::Check || defines_symbol[id];
    if (item.prim == Prim::UpdateSlice || item.prim == Prim::Scatter) {
      const Dims& base = items_of[instruction.operands[0]];
      const bool is_small =
          recordings[instruction.operands[1]].bytes * kSmallUpdateRatio <= item.bytes;
      if (is_small && !base.empty()) item.updated = base[0];
    }
    if (item.prim == Prim::ArgSort && target.sorts_whole_operands) {
      item.working_bytes = kSortCopies * recordings[instruction.operands[0]].bytes;
    }
    first_work += item.kind == Kind::Input ? 1 : 0;
    items_of[id] = {size()};
    items.push_back(std::move(item));
  }
}

}  // namespace bellows
