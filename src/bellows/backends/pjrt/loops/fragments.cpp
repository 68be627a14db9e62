#include "bellows/backends/pjrt/loops/fragments.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <bitset>
#include <map>

#include "bellows/passes/rewriter.h"

namespace bellows::pjrt {
namespace {

// Each fragment that uses such an instruction has a copy of it.
bool is_repeated_freely(Prim prim) {
  return is_view(prim) || has_several_results(prim) ||
         (info(prim).category == Category::Source && prim != Prim::Input);
}

// Which instructions are a fragment's result. Elementwise work joins its only user, unless that
// would put one primitive twice on a path, as a chain that grows with the loop must.
std::vector<bool> find_results(const Program& program) {
  const std::vector<Instruction>& all = program.instructions;
  std::vector<bool> is_result(all.size());
  for (const int id : program.outputs) is_result[id] = true;
  std::vector<int> uses(all.size());
  for (int id = count_of(all) - 1; id >= 0; --id) {
    const Prim prim = all[id].prim;
    if (prim == Prim::Input) continue;
    if (!is_repeated_freely(prim) && (!is_elementwise(prim) || uses[id] > 1)) is_result[id] = true;
    for (const int operand : all[id].operands) {
      uses[operand] += is_result[id] ? 1 : std::min(uses[id], 2);
    }
  }

  std::vector<std::bitset<256>> prims_within(all.size());
  for (int id = 0; id < count_of(all); ++id) {
    if (!is_elementwise(all[id].prim)) continue;
    const auto prim = static_cast<size_t>(all[id].prim);
    for (int operand : all[id].operands) {
      while (is_view(all[operand].prim) && !is_result[operand]) operand = all[operand].operands[0];
      if (prims_within[operand][prim]) is_result[operand] = true;
      if (!is_result[operand]) prims_within[id] |= prims_within[operand];
    }
    prims_within[id].set(prim);
  }
  return is_result;
}

class FragmentWriter {
 public:
  FragmentWriter(const Program& program, const std::vector<bool>& is_result, int result)
      : program_(program), is_result_(is_result), fragment_{.result = result} {}

  Fragment run() && {
    const int output = add(fragment_.result);
    // A buffer that is filled part by part must not be copied for each.
    const Instruction& last = program_.instructions[fragment_.result];
    const bool updates = last.prim == Prim::UpdateSlice || last.prim == Prim::Scatter;
    if (updates && is_result_[last.operands[0]]) key_.mark_donated(places_.at(last.operands[0]));
    fragment_.key = key_.finish({output});
    return std::move(fragment_);
  }

 private:
  static constexpr size_t kExpectedInstructions = 16;

  int add_slot(int term) {
    fragment_.slots.push_back(term);
    return key_.add_size({SizeTerm::Slot, count_of(fragment_.slots) - 1});
  }

  int add_dimension(int term) {
    if (program_.sizes[term].kind == SizeTerm::Literal) return key_.add_size(program_.sizes[term]);
    fragment_.dimensions.push_back(term);
    return add_slot(term);
  }

  int add(int id) {
    if (const auto found = places_.find(id); found != places_.end()) return found->second;
    Instruction copy = program_.instructions[id];
    if (copy.prim == Prim::Input || (is_result_[id] && id != fragment_.result)) {
      copy = {.prim = Prim::Input, .dtype = copy.dtype, .shape = copy.shape};
      fragment_.inputs.push_back(id);
    }
    if (copy.prim == Prim::Parameter) fragment_.parameters.push_back(copy.argument);
    for (int& operand : copy.operands) operand = add(operand);
    for (int& term : copy.shape) term = add_dimension(term);
    for (int& term : copy.sizes) term = add_slot(term);
    key_.add_instruction({copy.prim,
                          copy.dtype,
                          copy.bits,
                          copy.operands,
                          copy.shape,
                          copy.attrs,
                          copy.sizes,
                          {},
                          copy.numerics});
    const int place = count_of(places_);
    return places_[id] = place;
  }

  const Program& program_;
  const std::vector<bool>& is_result_;
  Fragment fragment_;
  KeyWriter key_{kExpectedInstructions};
  std::map<int, int> places_;
};

}  // namespace

bool can_be_fragmented(const Program& program) {
  return std::ranges::count(program.instructions, Prim::Check, &Instruction::prim) == 0 &&
         std::ranges::count(program.sizes, SizeTerm::Symbol, &SizeTerm::kind) == 0;
}

Program without_long_concatenations(const Program& program) {
  return Rewriter::rewrite(program, [](Rewriter& rewriter, Instruction joined) {
    if (joined.prim != Prim::Concat || joined.operands.size() <= 2) {
      return rewriter.add(std::move(joined));
    }
    const int dim = joined.attrs.as<DimAttrs>().dim;
    const auto whole = [&](Prim prim, Dims operands, Attrs attrs, Dims sizes) {
      return rewriter.add({.prim = prim,
                           .dtype = joined.dtype,
                           .operands = std::move(operands),
                           .shape = joined.shape,
                           .attrs = std::move(attrs),
                           .sizes = std::move(sizes)});
    };
    const int zero = rewriter.add({.prim = Prim::Constant, .dtype = joined.dtype});
    int filled = whole(Prim::Broadcast, {zero}, BroadcastAttrs{}, {});
    int start = rewriter.add_size({SizeTerm::Literal, 0});
    for (const int part : joined.operands) {
      filled = whole(Prim::UpdateSlice, {filled, part}, SliceAttrs{dim}, {start});
      start = rewriter.add_size({SizeTerm::Add, start, rewriter.at(part).shape[dim]});
    }
    return filled;
  });
}

std::vector<Fragment> cut_into_fragments(const Program& program) {
  std::vector<bool> is_result = find_results(program);
  std::vector<Fragment> fragments;
  for (int id = 0; id < count_of(is_result); ++id) {
    if (is_result[id]) fragments.push_back(FragmentWriter(program, is_result, id).run());
  }
  std::vector<bool> may_be_freed = std::move(is_result);
  for (const int id : program.outputs) may_be_freed[id] = false;
  for (Fragment& fragment : llvm::reverse(fragments)) {
    for (const int id : fragment.inputs) {
      if (may_be_freed[id]) fragment.last_used.push_back(id);
      may_be_freed[id] = false;
    }
  }
  return fragments;
}

}  // namespace bellows::pjrt
