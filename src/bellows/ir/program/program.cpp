#include "bellows/ir/program/program.h"

#include <algorithm>
#include <ostream>

#include "bellows/support/error.h"

namespace bellows {
namespace {

std::string_view name_of(SizeTerm::Kind kind) {
  switch (kind) {
    case SizeTerm::Slot:
      return "$";
    case SizeTerm::Literal:
      return "";
    case SizeTerm::Symbol:
      return "%";
    case SizeTerm::Add:
      return "add";
    case SizeTerm::Mul:
      return "mul";
    case SizeTerm::FloorDiv:
      return "floor_div";
    case SizeTerm::Min:
      return "min";
    case SizeTerm::Max:
      return "max";
    case SizeTerm::IsZero:
      return "is_zero";
    case SizeTerm::IsNotPositive:
      return "is_not_positive";
  }
  std::abort();
}

void print_size(std::ostream& stream, const Program& program, ArrayRef<int64_t> slots, int id) {
  const SizeTerm& term = program.sizes[id];
  if (term.kind == SizeTerm::Slot && !slots.empty()) {
    stream << slots[term.left];
    return;
  }
  if (!SizeTerm::is_operation(term.kind)) {
    stream << name_of(term.kind) << term.left;
    return;
  }
  stream << name_of(term.kind) << "(";
  print_size(stream, program, slots, term.left);
  if (!SizeTerm::is_unary(term.kind)) print_size(stream << ", ", program, slots, term.right);
  stream << ")";
}

}  // namespace

int64_t apply(SizeTerm::Kind kind, int64_t left, int64_t right) {
  const auto a = static_cast<uint64_t>(left);
  const auto b = static_cast<uint64_t>(right);
  switch (kind) {
    case SizeTerm::Add:
      return static_cast<int64_t>(a + b);
    case SizeTerm::Mul:
      return static_cast<int64_t>(a * b);
    case SizeTerm::FloorDiv:
      if (right == 0) return 0;
      if (right == -1) return static_cast<int64_t>(0 - a);
      return left / right - (left % right != 0 && (left < 0) != (right < 0) ? 1 : 0);
    case SizeTerm::Min:
      return std::min(left, right);
    case SizeTerm::Max:
      return std::max(left, right);
    case SizeTerm::IsZero:
      return left == 0;
    case SizeTerm::IsNotPositive:
      return left <= 0;
    case SizeTerm::Slot:
    case SizeTerm::Literal:
    case SizeTerm::Symbol:
      break;
  }
  fail(ErrorKind::Internal, "a size term of kind ", int{kind}, " has no operands");
}

std::vector<int64_t> values_of_terms(const Program& program, ArrayRef<int64_t> slots,
                                     FunctionRef<int64_t(int64_t bound)> guess) {
  std::vector<int64_t> values;
  values.reserve(program.sizes.size());
  for (const auto& [kind, left, right] : program.sizes) {
    values.push_back(kind == SizeTerm::Slot      ? slots[left]
                     : kind == SizeTerm::Literal ? left
                     : kind == SizeTerm::Symbol  ? guess(values[right])
                                                 : apply(kind, values[left], values[right]));
  }
  return values;
}

std::string program_text(const Program& program, ArrayRef<int64_t> slots) {
  std::ostringstream stream;
  const auto list = [&](ArrayRef<int> items, const char* open, const char* close, auto print) {
    if (items.empty()) return;
    for (const int& item : items) {
      stream << (&item == items.begin() ? open : ", ");
      print(item);
    }
    stream << close;
  };
  const auto size = [&](int id) { print_size(stream, program, slots, id); };
  const auto value = [&](int id) { stream << "%" << id; };
  for (int id = 0; id < count_of(program.instructions); ++id) {
    const Instruction& instruction = program.instructions[id];
    stream << "%" << id << ": " << name_of(instruction.dtype);
    list(instruction.shape, "[", "]", size);
    stream << " = " << info(instruction.prim).name;
    if (instruction.prim == Prim::Constant) {
      stream << " " << bits_to_double(instruction.bits, instruction.dtype);
    }
    list(instruction.operands, "(", ")", value);
    list(instruction.attrs.packed(), " {", "}", [&](int attr) { stream << attr; });
    list(instruction.sizes, " at ", "", size);
    list(instruction.after, " after ", "", value);
    stream << (instruction.donated ? " donated\n" : "\n");
  }
  list(program.outputs, "return ", "\n", value);
  return stream.str();
}

std::ostream& operator<<(std::ostream& stream, const Program& program) {
  return stream << program_text(program, {});
}

}  // namespace bellows
