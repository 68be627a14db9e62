#include "bellows/backends/cpu/plan/kernel.h"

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
    for (const Affine::Term& term : address.terms) put(term.variable.code(), term.coefficient);
  });
  return key;
}

}  // namespace bellows::cpu
