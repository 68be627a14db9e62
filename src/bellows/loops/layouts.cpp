#include "bellows/loops/layouts.h"

#include <algorithm>
#include <numeric>

#include "bellows/ir/shape_rules.h"

namespace bellows {
namespace {

Dims row_major(int rank) {
  Dims order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

// Carries an operand's order over to a result. `result_dims` has the result dimension that each
// operand dimension becomes, or -1. A new dimension goes just inside the one before it.
Dims inherited(const Dims& operand_order, const Dims& result_dims, int rank) {
  Dims order;
  for (const int dim : operand_order) {
    if (result_dims[dim] >= 0 && !llvm::is_contained(order, result_dims[dim]))
      order.push_back(result_dims[dim]);
  }
  for (int dim = 0; dim < rank; ++dim) {
    if (llvm::is_contained(order, dim)) continue;
    order.insert(dim == 0 ? order.begin() : std::ranges::find(order, dim - 1) + 1, dim);
  }
  return order;
}

Dims result_dims_of(const Program& program, const Instruction& instruction, int operand_rank) {
  Dims result_dims(operand_rank, -1);
  if (instruction.prim == Prim::Reshape) {
    int from = 0;
    int to = 0;
    for (const ReshapeAttrs::Group group : instruction.attrs.as<ReshapeAttrs>().groups) {
      if (group.result_dims > 0) std::fill_n(result_dims.begin() + from, group.operand_dims, to);
      from += group.operand_dims;
      to += group.result_dims;
    }
  } else if (instruction.prim == Prim::Gather) {
    result_dims = Dims(instruction.attrs.as<GatherAttrs>().follows);
    // Where the rank is kept, an indexed dimension most often stays in its place.
    for (int dim = 0; dim < operand_rank && operand_rank == instruction.rank(); ++dim) {
      if (result_dims[dim] < 0 && !llvm::is_contained(result_dims, dim)) result_dims[dim] = dim;
    }
  } else {
    const int rank = program.instructions[instruction.operands[0]].rank();
    const auto sources =
        dim_sources(instruction.prim, instruction.attrs, instruction.rank(), {rank});
    for (int dim = 0; dim < instruction.rank(); ++dim) {
      if (sources[dim].operand == 0) result_dims[sources[dim].dim] = dim;
    }
  }
  return result_dims;
}

}  // namespace

std::vector<Dims> choose_orders(const Program& program, Extents& extents) {
  const int count = count_of(program.instructions);
  std::vector<bool> is_output(count);
  for (const int output : program.outputs) is_output[output] = true;
  std::vector<Dims> orders(count);
  std::vector<int64_t> weights(count);  // The elements in memory behind each order.

  for (int id = 0; id < count; ++id) {
    const Instruction& instruction = program.instructions[id];
    const Prim prim = instruction.prim;
    const Category category = info(prim).category;
    const int64_t elements = extents.hint(extents.numel_of(instruction));
    Dims& order = orders[id] = row_major(instruction.rank());
    if (category == Category::Source || is_output[id] ||
        (category == Category::Routine && prim != Prim::Check)) {
      weights[id] = category == Category::Source && prim != Prim::Input ? 0 : elements;
      continue;
    }
    const int first = instruction.operands[0];
    if (prim == Prim::Broadcast || prim == Prim::Permute || prim == Prim::Reshape ||
        prim == Prim::Reduce || prim == Prim::Gather) {
      if (!std::ranges::is_sorted(orders[first]) || prim == Prim::Permute) {
        const Dims result_dims = result_dims_of(program, instruction, count_of(orders[first]));
        order = inherited(orders[first], result_dims, instruction.rank());
      }
      weights[id] = std::min(weights[first], elements);
      continue;
    }
    for (const int operand : instruction.operands) {
      const int64_t weight = std::min(weights[operand], elements);
      if (orders[operand].size() != order.size() || weight <= weights[id]) continue;
      order = orders[operand];
      weights[id] = weight;
    }
  }
  return orders;
}

}  // namespace bellows
