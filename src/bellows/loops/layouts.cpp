#include "bellows/loops/layouts.h"

#include <algorithm>
#include <numeric>

#include "bellows/ir/shape_rules.h"

namespace bellows::cpu {
namespace {

Dims row_major(int rank) {
  Dims order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

// Carries an operand's order over to a result. `heirs` has the result dimension that each operand
// dimension becomes, or -1. A new dimension goes just inside the one that it follows logically.
Dims inherited(const Dims& operand_order, const Dims& heirs, int rank) {
  Dims order;
  for (const int dim : operand_order) {
    if (heirs[dim] >= 0 && !llvm::is_contained(order, heirs[dim])) order.push_back(heirs[dim]);
  }
  for (int dim = 0; dim < rank; ++dim) {
    if (llvm::is_contained(order, dim)) continue;
    order.insert(dim == 0 ? order.begin() : std::ranges::find(order, dim - 1) + 1, dim);
  }
  return order;
}

Dims heirs_of(const Program& program, const Instruction& instruction, int operand_rank) {
  Dims heirs(operand_rank, -1);
  if (instruction.prim == Prim::Reshape) {
    for (int i = 0, from = 0, to = 0; i < count_of(instruction.attrs); i += 2) {
      if (instruction.attrs[i + 1] > 0) std::fill_n(heirs.begin() + from, instruction.attrs[i], to);
      from += instruction.attrs[i];
      to += instruction.attrs[i + 1];
    }
  } else if (instruction.prim == Prim::Gather) {
    heirs.assign(instruction.attrs.begin(), instruction.attrs.end());
    // Where the rank is kept, an indexed dimension most often stays in its place.
    for (int dim = 0; dim < operand_rank && operand_rank == instruction.rank(); ++dim) {
      if (heirs[dim] < 0 && !llvm::is_contained(heirs, dim)) heirs[dim] = dim;
    }
  } else {
    const int rank = program.instructions[instruction.operands[0]].rank();
    const auto sources =
        dim_sources(instruction.prim, instruction.attrs, instruction.rank(), {rank});
    for (int dim = 0; dim < instruction.rank(); ++dim) {
      if (sources[dim].operand == 0) heirs[sources[dim].dim] = dim;
    }
  }
  return heirs;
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
        const Dims heirs = heirs_of(program, instruction, count_of(orders[first]));
        order = inherited(orders[first], heirs, instruction.rank());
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

}  // namespace bellows::cpu
