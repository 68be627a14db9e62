#pragma once

#include <vector>

#include "bellows/backends/pjrt/emit/hlo.h"
#include "bellows/ir/program/program.h"

// XLA takes floats for real numbers. It turns (a / b) / c into a / (b * c), log(exp(a)) into a and
// a / 3 into a * (1 / 3), and fuses a product into a sum in one of its uses and not in the next. No
// option stops that, so the values that such rewrites start from are pinned: XLA cannot see how
// they came about.

namespace bellows::pjrt {

/// For each instruction, whether XLA could merge it with arithmetic that uses it.
std::vector<bool> find_values_to_pin(const Program& program);

/// The same floats, less a zero that XLA cannot see. That keeps every bit and does not hinder
/// fusion, and a product with it is still one fused multiply-add.
Tensor pinned(const Tensor& x);

/// The result of an instruction, pinned in the way that suits it.
Tensor pinned(const Instruction& instruction, const Tensor& result);

}  // namespace bellows::pjrt
