#include "bellows/backends/pjrt/padding/size_roles.h"

#include <algorithm>

namespace bellows::pjrt {
namespace {

bool is_count(const Program& program, int id) {
  const Instruction& instruction = program.instructions[id];
  if (instruction.dtype == DType::Bool) return true;
  const bool keeps_sign = is_view(instruction.prim) ||
                          (instruction.prim == Prim::Cast && instruction.dtype == DType::I64) ||
                          (instruction.prim == Prim::Reduce && instruction.dtype == DType::I64 &&
                           instruction.attrs.as<ReduceAttrs>().combiner == Combiner::Sum);
  return keeps_sign && is_count(program, instruction.operands[0]);
}

// The term from which a dimension gets its capacity.
int origin_of(const Program& program, int id, int dim) {
  while (true) {
    const DimSource source = sources_of(program, program.instructions[id])[dim];
    if (source.operand < 0) return program.instructions[id].shape[dim];
    id = program.instructions[id].operands[source.operand];
    dim = source.dim;
  }
}

// Zeros in a padded window would turn an infinite input into NaN, and groups divide the channels.
Dims exact_terms(const Program& program, int id) {
  const Instruction& instruction = program.instructions[id];
  const int weight =
      instruction.prim == Prim::ConvolutionWeightGradient ? id : instruction.operands[1];
  const int last = instruction.rank() - 1;
  Dims terms;
  for (int dim = 1; dim < last; ++dim) terms.push_back(origin_of(program, weight, dim));
  if (instruction.attrs.as<ConvolutionAttrs>().groups == 1) return terms;
  terms.push_back(origin_of(program, weight, 0));
  for (const int value : {id, instruction.operands[0], instruction.operands[1]}) {
    terms.push_back(origin_of(program, value, last));
  }
  return terms;
}

}  // namespace

SmallVector<DimSource, 6> sources_of(const Program& program, const Instruction& instruction) {
  Dims ranks;
  for (const int id : instruction.operands) ranks.push_back(program.instructions[id].rank());
  return dim_sources(instruction.prim, instruction.attrs, instruction.rank(), ranks);
}

bool has_key_window(const Instruction& instruction) {
  if (!is_attention(instruction.prim)) return false;
  const auto attrs = instruction.attrs.as<AttentionAttrs>();
  return attrs.has_offsets && !attrs.has_bias;
}

SizeRoles find_size_roles(const Program& program, int slot_count) {
  SizeRoles roles{.slots = std::vector<Role>(slot_count, Role::Scalar)};
  std::vector<Role> terms(program.sizes.size(), Role::Scalar);
  const auto raise = [](Role& role, Role needed) {
    if (role == Role::Scalar || needed == Role::Exact) role = needed;
  };
  for (int id = 0; id < count_of(program.instructions); ++id) {
    const Instruction& instruction = program.instructions[id];
    for (const int term : instruction.shape) raise(terms[term], Role::Length);
    if (is_convolution(instruction.prim)) {
      for (const int term : exact_terms(program, id)) terms[term] = Role::Exact;
    }
    if (has_key_window(instruction)) roles.measures.push_back({id, -1, Role::Length, false});
  }
  for (int id = count_of(terms) - 1; id >= 0; --id) {
    const SizeTerm& term = program.sizes[id];
    const Role role = terms[id];
    if (role == Role::Scalar) continue;
    if (term.kind == SizeTerm::Slot) {
      raise(roles.slots[term.left], role);
    } else if (term.kind == SizeTerm::Symbol) {
      raise(terms[term.right], Role::Length);
      roles.measures.push_back({term.left, id, role, !is_count(program, term.left)});
    } else if (is_operation(term)) {
      raise(terms[term.left], role);
      raise(terms[term.right], role);
    }
  }
  std::ranges::sort(roles.measures, {}, &Measure::instruction);
  return roles;
}

}  // namespace bellows::pjrt
