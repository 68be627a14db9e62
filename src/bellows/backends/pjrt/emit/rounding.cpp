#include "bellows/backends/pjrt/emit/rounding.h"

namespace bellows::pjrt {
namespace {

bool rounds(const Instruction& instruction) {
  switch (instruction.prim) {
    case Prim::Add:
    case Prim::Sub:
    case Prim::Mul:
    case Prim::Div:
    case Prim::Sqrt:
      return true;
    case Prim::Reduce:
    case Prim::Scan:
      return instruction.attrs.as<ReduceAttrs>().combiner == Combiner::Sum ||
             instruction.attrs.as<ReduceAttrs>().combiner == Combiner::Product;
    case Prim::Scatter:
      return instruction.attrs.as<ScatterAttrs>().combiner == Combiner::Sum ||
             instruction.attrs.as<ScatterAttrs>().combiner == Combiner::Product;
    default:
      return info(instruction.prim).category == Category::Math;
  }
}

bool can_start_rewrite(const Program& program, const Instruction& instruction) {
  switch (instruction.prim) {
    // Sums are regrouped only around constants, which are pinned.
    case Prim::Add:
    case Prim::Sub:
      return false;
    // Tensor cores round otherwise than eager in any case, and a bias should join their kernel.
    case Prim::MatMul:
      return is_wide_float(program.instructions[instruction.operands[0]].dtype) &&
             instruction.numerics.precision == MatmulPrecision::Highest;
    case Prim::Constant:
      return true;
    // It may be a constant, such as a size, or a mask, whose product would become a selection.
    case Prim::Cast:
      return !is_float(program.instructions[instruction.operands[0]].dtype);
    default:
      return rounds(instruction);
  }
}

}  // namespace

std::vector<bool> find_values_to_pin(const Program& program) {
  std::vector<bool> reaches_arithmetic(program.instructions.size());
  std::vector<bool> is_pinned(program.instructions.size());
  for (int id = count_of(program.instructions) - 1; id >= 0; --id) {
    const Instruction& instruction = program.instructions[id];
    if (!is_float(instruction.dtype)) continue;
    is_pinned[id] = reaches_arithmetic[id] && !is_narrow_float(instruction.dtype) &&
                    can_start_rewrite(program, instruction);
    // XLA looks through whatever only moves or picks elements.
    const bool is_opaque = info(instruction.prim).category == Category::Routine &&
                           instruction.prim != Prim::Check && instruction.prim != Prim::Shard;
    if (rounds(instruction) || (reaches_arithmetic[id] && !is_opaque)) {
      for (const int operand : instruction.operands) reaches_arithmetic[operand] = true;
    }
  }
  return is_pinned;
}

Tensor pinned(const Tensor& x) { return x - stored(x.function->number(0, x.dtype)); }

// These two would be accumulated onto whatever is added to them, and are stored in any case.
Tensor pinned(const Instruction& instruction, const Tensor& result) {
  const bool accumulates = instruction.prim == Prim::Scatter || instruction.prim == Prim::MatMul;
  return accumulates ? stored(result) : pinned(result);
}

}  // namespace bellows::pjrt
