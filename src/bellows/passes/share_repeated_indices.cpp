#include <map>

#include "bellows/passes/passes.h"
#include "bellows/passes/rewriter.h"

namespace bellows {
namespace {

std::vector<int64_t> identity_of(const Instruction& instruction) {
  std::vector<int64_t> key{static_cast<int>(instruction.prim), static_cast<int>(instruction.dtype),
                           static_cast<int64_t>(instruction.bits), instruction.argument};
  const ArrayRef<int> lists[] = {instruction.operands, instruction.shape,
                                 instruction.attrs.packed(), instruction.sizes, instruction.after};
  for (const ArrayRef<int> list : lists) {
    key.push_back(count_of(list));
    key.insert(key.end(), list.begin(), list.end());
  }
  return key;
}

}  // namespace

Program share_repeated_indices(const Program& program, Assumptions& /*assumptions*/) {
  std::map<std::vector<int64_t>, int> first_seen;
  return Rewriter::rewrite(program, [&](Rewriter& rewriter, Instruction instruction) {
    const bool is_float_work = is_float(instruction.dtype) && !is_view(instruction.prim);
    if (is_float_work || instruction.prim == Prim::Check)
      return rewriter.add(std::move(instruction));
    const auto [entry, is_new] = first_seen.try_emplace(identity_of(instruction));
    if (is_new) entry->second = rewriter.add(std::move(instruction));
    return entry->second;
  });
}

}  // namespace bellows
