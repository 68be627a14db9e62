#include "bellows/ir/shape_rules.h"

#include <algorithm>

#include "bellows/support/error.h"

namespace bellows {

SmallVector<DimSource, 6> dim_sources(Prim prim, const Attrs& attrs, int rank,
                                      ArrayRef<int> operand_ranks) {
  SmallVector<DimSource, 6> sources(rank);
  const auto follow = [&](int operand, int except = -1) {
    for (int dim = 0; dim < rank; ++dim) {
      if (dim != except) sources[dim] = {operand, dim};
    }
  };
  if (is_elementwise(prim)) {
    follow(static_cast<int>(std::ranges::find(operand_ranks, rank) - operand_ranks.begin()));
    return sources;
  }
  switch (prim) {
    case Prim::Broadcast: {
      const ArrayRef<int> dims = attrs.as<BroadcastAttrs>().dims;
      for (int dim = 0; dim < count_of(dims); ++dim) sources[dims[dim]] = {0, dim};
      break;
    }
    case Prim::Permute:
      for (int dim = 0; dim < rank; ++dim) sources[dim] = {0, attrs.as<PermuteAttrs>().order[dim]};
      break;
    case Prim::Reshape: {
      int from = 0;
      int to = 0;
      for (const auto [operand_dims, result_dims] : attrs.as<ReshapeAttrs>().groups) {
        if (operand_dims == 1 && result_dims == 1) sources[to] = {0, from};
        if (operand_dims == 0) sources[to].is_unit = true;
        from += operand_dims;
        to += result_dims;
      }
      break;
    }
    case Prim::Slice:
      follow(0, attrs.as<SliceAttrs>().dim);
      break;
    case Prim::Concat:
      follow(0, attrs.as<DimAttrs>().dim);
      break;
    case Prim::Reverse:
    case Prim::Check:
    case Prim::Barrier:
    case Prim::Shard:
    case Prim::UpdateSlice:
    case Prim::Scatter:
    case Prim::Scan:
    case Prim::Suppress:
      follow(0);
      break;
    case Prim::Gather:
      if (operand_ranks.size() > 1) follow(1);
      break;
    case Prim::Reduce:
      for (int from = 0, to = 0; from < operand_ranks[0]; ++from) {
        if (!llvm::is_contained(attrs.as<ReduceAttrs>().dims, from)) sources[to++] = {0, from};
      }
      break;
    case Prim::ArgSort:
      follow(0, rank - 1);
      break;
    case Prim::MatMul:
      follow(0);
      sources.back() = {1, rank - 1};
      break;
    case Prim::Attention:
      follow(kQuery);
      sources.back() = {kValue, rank - 1};
      break;

    case Prim::Recurrence:
    case Prim::RecurrenceGradient:
      sources[1] = {kGates, 1};
      sources[3] = {kGates, 3};
      break;
    case Prim::PoolRegions:
      sources = {{kTapRows, 0}, {kTapRows, 1}, {kTapColumns, 1}, {kPooled, 3}};
      break;
    case Prim::PoolRegionsGradient:
      sources[3] = {kPooled, 3};
      break;
    case Prim::SumAlignments:
      sources = {{kFrameScores, 0}, {kFrameScores, 1}, {kStateLabels, 1}};
      break;
    default:
      break;
  }
  return sources;
}

int operand_shaped_like_result(Prim prim, int index) {
  ensure(prim == Prim::AttentionGradient, info(prim).name, " has no rule for its results' shapes");
  constexpr int kDifferentiated[] = {kQuery, kKey, kValue};
  return kDifferentiated[index];
}

}  // namespace bellows
