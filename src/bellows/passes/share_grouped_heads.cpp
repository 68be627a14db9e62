#include <optional>

#include "bellows/passes/passes.h"
#include "bellows/passes/rewriter.h"

namespace bellows {
namespace {

constexpr int kHeadDim = 2;

/// A Broadcast without its dimension `copies`, if it adds that one just inside one that it keeps.
std::optional<int> without_copies(Rewriter& rewriter, int id, int copies) {
  Instruction broadcast = rewriter.at(id);
  if (broadcast.prim != Prim::Broadcast || !broadcast.after.empty()) return std::nullopt;
  Dims dims(broadcast.attrs.as<BroadcastAttrs>().dims);
  if (llvm::is_contained(dims, copies) || !llvm::is_contained(dims, copies - 1))
    return std::nullopt;
  broadcast.shape.erase(broadcast.shape.begin() + copies);
  if (count_of(dims) == broadcast.rank()) return broadcast.operands[0];
  for (int& dim : dims) dim -= dim > copies ? 1 : 0;
  broadcast.attrs = BroadcastAttrs{dims};
  return rewriter.add(std::move(broadcast));
}

/// The same value with one of each run of equal slices along `dim`, if views made those runs.
std::optional<int> without_repeats(Rewriter& rewriter, int id, int dim) {
  Instruction value = rewriter.at(id);
  int from = dim;
  bool merges_copies = false;
  if (value.prim == Prim::Permute) {
    from = value.attrs.as<PermuteAttrs>().order[dim];
  } else if (value.prim == Prim::Reshape) {
    auto attrs = value.attrs.as<ReshapeAttrs>();
    auto* group = attrs.groups.begin();
    from = 0;
    for (int to = 0; to + group->result_dims <= dim; ++group) {
      to += group->result_dims;
      from += group->operand_dims;
    }
    merges_copies = group->operand_dims == 2;
    if (group->result_dims != 1 || (group->operand_dims != 1 && !merges_copies))
      return std::nullopt;
    group->operand_dims = 1;
    value.attrs = attrs;
  } else if (value.prim != Prim::Cast) {
    return std::nullopt;
  }
  const auto operand = merges_copies ? without_copies(rewriter, value.operands[0], from + 1)
                                     : without_repeats(rewriter, value.operands[0], from);
  if (!operand) return std::nullopt;
  value.operands[0] = *operand;
  value.shape[dim] = rewriter.at(*operand).shape[from];
  return rewriter.add(std::move(value));
}

}  // namespace

Program share_grouped_heads(const Program& program, Assumptions& /*assumptions*/) {
  return Rewriter::rewrite(program, [](Rewriter& rewriter, Instruction instruction) {
    if (instruction.prim == Prim::Attention) {
      for (const int position : {kKey, kValue}) {
        int& operand = instruction.operands[position];
        operand = without_repeats(rewriter, operand, kHeadDim).value_or(operand);
      }
    }
    return rewriter.add(std::move(instruction));
  });
}

}  // namespace bellows
