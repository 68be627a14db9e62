#include "bellows/loops/nest.h"

namespace bellows {

uint64_t loop_dependence(const Affine& address, ArrayRef<uint64_t> of_ops) {
  uint64_t loops = 0;
  for (const Affine::Term& term : address.terms) {
    loops |=
        term.variable.is_loop() ? uint64_t{1} << term.variable.loop() : of_ops[term.variable.op()];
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
  if (info(prim).category == Category::Math) return dtype == DType::F32 ? 16 : 64;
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

}  // namespace bellows
