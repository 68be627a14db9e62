#include "bellows/loops/nest.h"

namespace bellows::cpu {

std::string Kernel::key() const {
  std::string key;
  const auto put = [&](auto... parts) {
    (key.append(std::to_string(static_cast<int64_t>(parts))).append(" "), ...);
  };
  put(split_loop, vector_loop, lanes, accumulator, nest.dtype, nest.sink, nest.combiner,
      nest.loops.size(), nest.ops.size(), nest.values.size(), numbers.size());
  for (const Loop& loop : nest.loops) put(loop.extent, loop.is_reduced);
  for (const Op& op : nest.ops) {
    put(op.kind, op.dtype, op.prim, op.source, op.operands.size());
    for (const int operand : op.operands) put(operand);
  }
  for (const int value : nest.values) put(value);
  for (const Number& number : numbers) put(number.is_literal, number.value);
  for_each_address(nest, [&](const Affine& address) {
    put(address.offset, address.terms.size());
    for (const Affine::Term& term : address.terms) put(term.variable, term.coefficient);
  });
  return key;
}

uint64_t loop_dependence(const Affine& address, ArrayRef<uint64_t> of_ops) {
  uint64_t loops = 0;
  for (const Affine::Term& term : address.terms) {
    loops |= term.variable >= 0 ? uint64_t{1} << term.variable : of_ops[~term.variable];
  }
  return loops;
}

std::vector<uint64_t> loop_dependence(const Nest& nest) {
  std::vector<uint64_t> of_ops;
  for (const Op& op : nest.ops) {
    uint64_t loops = loop_dependence(op.address, of_ops);
    for (const int operand : op.operands) loops |= of_ops[operand];
    of_ops.push_back(loops);
  }
  return of_ops;
}

int cost_of(Prim prim, DType dtype) {
  if (info(prim).category == Category::Math) return dtype == DType::F32 ? 16 : 200;
  if (prim == Prim::Div || prim == Prim::Rem) return is_float(dtype) ? 4 : 100;
  if (prim == Prim::Mul && dtype == DType::I64) return 4;
  return prim == Prim::Sqrt ? 4 : 1;
}

Bits identity_of(Combiner combiner, DType dtype) {
  if (combiner == Combiner::Max) return lowest_bits(dtype);
  if (combiner == Combiner::Min) return highest_bits(dtype);
  return to_bits(int64_t{combiner == Combiner::Product}, dtype);
}

Prim prim_of(Combiner combiner) {
  if (combiner == Combiner::Max) return Prim::Max;
  if (combiner == Combiner::Min) return Prim::Min;
  return combiner == Combiner::Product ? Prim::Mul : Prim::Add;
}

}  // namespace bellows::cpu
