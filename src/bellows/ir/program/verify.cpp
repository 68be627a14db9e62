#include "bellows/ir/program/verify.h"

#include <algorithm>
#include <optional>
#include <set>

#include "bellows/ir/shape_rules.h"
#include "bellows/support/error.h"

namespace bellows {
namespace {

// See `read_narrow_operands` and `multiply_narrow_floats`.
bool can_be_read_as(DType stored, DType dtype) {
  return stored == dtype ||
         (dtype == DType::F32 && (is_narrow_float(stored) || stored == DType::I8));
}

using Known = std::optional<int64_t>;

bool is_in_domain(DType dtype, Domain domain) {
  switch (domain) {
    case Domain::Any:
      return true;
    case Domain::NumbersAndBool:
      return !is_narrow_float(dtype);
    case Domain::Numbers:
      return is_wide_float(dtype) || is_integer(dtype);
    case Domain::Floats:
      return is_wide_float(dtype);
    case Domain::Integers:
      return is_integer(dtype);
    case Domain::IntegersAndBool:
      return !is_float(dtype);
  }
  std::abort();
}

class Verifier {
 public:
  Verifier(const Program& program, ArrayRef<int64_t> slots, std::string_view stage)
      : program_(program), stage_(stage) {
    for (const SizeTerm& term : program.sizes) {
      Known value;
      if (term.kind == SizeTerm::Slot) value = slots[term.left];
      if (term.kind == SizeTerm::Literal) value = term.left;
      if (SizeTerm::is_operation(term.kind) && sizes_[term.left] && sizes_[term.right]) {
        value = apply(term.kind, sizes_[term.left].value_or(0), sizes_[term.right].value_or(0));
      }
      sizes_.push_back(value);
    }
  }

  void run() {
    for (id_ = 0; id_ < count_of(program_.instructions); ++id_) {
      const int arity = info(current().prim).arity;
      expect(arity == PrimInfo::kVaries || arity == count_of(current().operands),
             "has the wrong number of operands");
      for (const int operand : current().operands) {
        expect(operand >= 0 && operand < id_, "uses a later value");
        expect(has_several_results(program_.instructions[operand].prim) ==
                   (current().prim == Prim::Result),
               "mistakes several results for one, or one for several");
      }
      for (const int check : current().after) {
        expect(check >= 0 && check < id_ && program_.instructions[check].prim == Prim::Check,
               "waits for something that is no earlier check");
      }
      for (const int size : current().shape) {
        expect(sizes_[size].value_or(0) >= 0 || !current().after.empty(), "has a negative size");
      }
      if (is_elementwise(current().prim)) {
        check_elementwise();
      } else {
        check_other();
      }
    }
    check_outputs();
  }

 private:
  void check_outputs() {
    std::vector<bool> is_output(program_.instructions.size());
    for (const int output : program_.outputs) {
      id_ = output;
      expect(!is_output[output], "is an output twice");
      expect(current().prim != Prim::Input && !has_several_results(current().prim),
             "cannot be an output");
      is_output[output] = true;
    }
    for (const SizeTerm& term : program_.sizes) {
      if (term.kind != SizeTerm::Symbol) continue;
      id_ = term.left;
      expect(is_output[id_], "defines a symbol, but is no output");
    }
  }

  const Instruction& current() const { return program_.instructions[id_]; }
  const Instruction& operand(int position) const {
    return program_.instructions[current().operands[position]];
  }

  void expect(bool holds, const char* fault) const {
    ensure(holds, "after ", stage_, ", %", id_, " ", fault, "\n", program_);
  }

  // Until an assertion has passed, sizes may disagree.
  void expect_sizes(Known a, Known b, bool may_be_less = false) const {
    const bool fit = !a || !b || *a == *b || (may_be_less && *a < *b);
    expect(fit || !current().after.empty(), "has sizes that do not fit");
  }

  Known size(const Instruction& of, int dim) const { return sizes_[of.shape[dim]]; }

  Known numel(const Instruction& of) const {
    int64_t total = 1;
    for (const int size : of.shape) {
      if (!sizes_[size]) return std::nullopt;
      total *= sizes_[size].value_or(0);
    }
    return total;
  }

  void expect_shape(const Instruction& a, const Instruction& b, int except = -1) const {
    expect(a.rank() == b.rank(), "has an operand of the wrong rank");
    for (int dim = 0; dim < a.rank(); ++dim) {
      if (dim != except) expect_sizes(size(a, dim), size(b, dim));
    }
  }

  void check_elementwise() const {
    const Prim prim = current().prim;
    for (int i = 0; i < count_of(current().operands); ++i) {
      if (operand(i).rank() > 0) expect_shape(operand(i), current());
    }
    if (prim == Prim::Select) expect(operand(0).dtype == DType::Bool, "selects by a number");
    expect(is_in_domain(operand(0).dtype, info(prim).domain), "has a wrong dtype");
  }

  void check_slice(const Instruction& part, const Instruction& whole) const {
    const auto [dim, stride] = current().attrs.as<SliceAttrs>();
    expect_shape(part, whole, dim);
    const Known start = sizes_[current().sizes[0]];
    const Known length = size(part, dim);
    if (!start || !length || *length == 0) return;
    expect_sizes(0, start, true);
    expect_sizes(*start + (*length - 1) * stride + 1, size(whole, dim), true);
  }

  void check_indexing(const Instruction& table, const Instruction& picked, ArrayRef<int> follows,
                      int next) const {
    for (int dim = 0; dim < table.rank(); ++dim) {
      if (follows[dim] != kIndexed) {
        expect_sizes(size(picked, follows[dim]), size(table, dim), true);
        continue;
      }
      expect(next < count_of(current().operands), "lacks an index");
      expect(operand(next).dtype == DType::I64, "has an index that is not I64");
      expect_shape(operand(next++), picked);
    }
    expect(table.dtype == picked.dtype, "mixes dtypes");
  }

  // See `share_grouped_heads`.
  void check_keys_or_values(const Instruction& shared) const {
    expect(can_be_read_as(shared.dtype, current().dtype), "has a wrong dtype");
    const Known heads = size(operand(kQuery), 2);
    const Known own = size(shared, 2);
    const bool is_grouped =
        current().prim == Prim::Attention && heads && own && *own > 0 && *heads % *own == 0;
    if (!is_grouped) expect_sizes(heads, own);
  }

  void check_other() {
    const Instruction& self = current();
    switch (self.prim) {
      case Prim::Broadcast:
        expect(std::ranges::is_sorted(self.attrs.as<BroadcastAttrs>().dims),
               "permutes as it broadcasts");
        break;
      case Prim::Reshape:
        expect_sizes(numel(self), numel(operand(0)));
        break;
      case Prim::Slice:
        check_slice(self, operand(0));
        break;
      case Prim::UpdateSlice:
        expect(operand(1).dtype == self.dtype, "mixes dtypes");
        check_slice(operand(1), self);
        break;
      case Prim::Concat:
        for (int i = 0; i < count_of(self.operands); ++i) {
          expect(operand(i).dtype == self.dtype, "mixes dtypes");
          expect_shape(operand(i), self, self.attrs.as<DimAttrs>().dim);
        }
        break;
      case Prim::Gather:
        check_indexing(operand(0), self, self.attrs.as<GatherAttrs>().follows, 1);
        break;
      case Prim::Scatter:
        check_indexing(self, operand(1), self.attrs.as<ScatterAttrs>().follows, 2);
        break;
      case Prim::Check:
        expect(operand(1).dtype == DType::Bool && operand(1).rank() == 0, "has no condition");
        break;
      case Prim::Shard:
        expect(self.attrs.as<Sharding>().fits_rank(self.rank()), "has tiles of another rank");
        break;
      case Prim::MatMul:
        expect(is_float(self.dtype) && can_be_read_as(operand(1).dtype, self.dtype),
               "has a wrong dtype");
        expect_sizes(size(operand(0), self.rank() - 1), size(operand(1), self.rank() - 2));
        break;
      case Prim::Attention:
      case Prim::AttentionGradient:
        check_keys_or_values(operand(kKey));
        check_keys_or_values(operand(kValue));
        break;
      case Prim::Result: {
        const int index = self.attrs.as<ResultAttrs>().index;
        expect(index < info(operand(0).prim).results, "names a result that there is not");
        expect(taken_results_.emplace(self.operands[0], index).second, "repeats a result");
        const int like = operand(0).operands[operand_shaped_like_result(operand(0).prim, index)];
        expect_shape(program_.instructions[like], self);
        break;
      }
      default:
        break;
    }
  }

  const Program& program_;
  std::string_view stage_;
  std::vector<Known> sizes_;
  std::set<std::pair<int, int>> taken_results_;
  int id_ = 0;
};

}  // namespace

void verify(const Program& program, ArrayRef<int64_t> slots, std::string_view stage) {
  Verifier(program, slots, stage).run();
}

}  // namespace bellows
