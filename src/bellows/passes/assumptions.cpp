#include "bellows/passes/assumptions.h"

#include <algorithm>

namespace bellows {
namespace {

int64_t evaluate(ArrayRef<SizeTerm> sizes, int id, ArrayRef<int64_t> slots) {
  const SizeTerm& term = sizes[id];
  if (term.kind == SizeTerm::Slot) return slots[term.left];
  if (term.kind == SizeTerm::Literal) return term.left;
  return apply(term.kind, evaluate(sizes, term.left, slots), evaluate(sizes, term.right, slots));
}

bool has_symbol(const Program& program, int size) {
  const SizeTerm& term = program.sizes[size];
  if (!SizeTerm::is_operation(term.kind)) return term.kind == SizeTerm::Symbol;
  return has_symbol(program, term.left) || has_symbol(program, term.right);
}

}  // namespace

bool Guards::hold_for(const SideTable& numbers) const {
  const auto size = [&](int id) { return evaluate(sizes_, id, numbers.slots); };
  const auto& parameters = numbers.parameters;
  for (const auto& [a, b] : equal_sizes_) {
    if (size(a) != size(b)) return false;
  }
  for (const auto& [a, b] : equal_parameters_) {
    if (parameters[a] != parameters[b]) return false;
  }
  return std::ranges::all_of(fixed_parameters_, [&](const auto& fixed) {
    return parameters[fixed.first] == fixed.second;
  });
}

int Assumptions::copy_term(const Program& program, int size) {
  SizeTerm term = program.sizes[size];
  if (SizeTerm::is_operation(term.kind)) {
    term.left = copy_term(program, term.left);
    term.right = copy_term(program, term.right);
  }
  guards_.sizes_.push_back(term);
  return count_of(guards_.sizes_) - 1;
}

bool Assumptions::try_assuming(FunctionRef<bool()> ask) {
  Guards earlier = std::exchange(guards_, {});
  const auto holds_for = [&](const SideTable& sample) { return guards_.hold_for(sample); };
  const bool holds = ask() && std::ranges::all_of(samples_, holds_for);
  guards_ = std::move(earlier);
  // The trial left the earlier guards out, so that the cost of a question does not grow with them.
  return holds && ask();
}

bool Assumptions::ask_same_size(const Program& program, int a, int b) {
  if (a == b) return true;
  if (!has_symbol(program, a) && !has_symbol(program, b)) {
    const int first = copy_term(program, a);
    guards_.equal_sizes_.emplace_back(first, copy_term(program, b));
    return true;
  }
  const SizeTerm& x = program.sizes[a];
  const SizeTerm& y = program.sizes[b];
  if (x.kind != y.kind) return false;
  if (x.kind == SizeTerm::Symbol) return x.left == y.left;
  return ask_same_size(program, x.left, y.left) && ask_same_size(program, x.right, y.right);
}

bool Assumptions::same_size(const Program& program, int a, int b) {
  return try_assuming([&] { return ask_same_size(program, a, b); });
}

bool Assumptions::size_is(const Program& program, int size, int value) {
  if (has_symbol(program, size)) return false;
  return try_assuming([&] {
    const int term = copy_term(program, size);
    guards_.equal_sizes_.emplace_back(term, count_of(guards_.sizes_));
    guards_.sizes_.push_back({SizeTerm::Literal, value});
    return true;
  });
}

std::optional<int> Assumptions::fixed_size(const Program& program, int size) {
  if (has_symbol(program, size)) return std::nullopt;
  const auto value = static_cast<int>(evaluate(program.sizes, size, samples_.back().slots));
  return size_is(program, size, value) ? std::optional(value) : std::nullopt;
}

bool Assumptions::same_scalar(const Instruction& a, const Instruction& b) {
  const auto is_scalar = [](Prim prim) {
    return prim == Prim::Parameter || prim == Prim::Constant;
  };
  if (!is_scalar(a.prim) || !is_scalar(b.prim) || a.dtype != b.dtype) return false;
  if (a.prim == Prim::Constant)
    return b.prim == Prim::Constant ? a.bits == b.bits : same_scalar(b, a);
  return try_assuming([&] {
    if (b.prim == Prim::Constant) {
      guards_.fixed_parameters_.emplace_back(a.argument, b.bits);
    } else if (a.argument != b.argument) {
      guards_.equal_parameters_.emplace_back(a.argument, b.argument);
    }
    return true;
  });
}

}  // namespace bellows
