#include <numeric>

#include "bellows/passes/passes.h"
#include "bellows/passes/rewriter.h"

namespace bellows {
namespace {

// Fewer terms, such as the coordinates of boxes, are better fused into one pass.
constexpr int kFusedTerms = 4;

const Instruction& without_broadcast(const Rewriter& rewriter, const Instruction& x) {
  return x.prim == Prim::Broadcast ? rewriter.operand_of(x, 0) : x;
}

// select(iota == position, update, 0), which is what `select_backward` records.
bool is_one_position(const Rewriter& rewriter, const Instruction& x) {
  if (x.prim != Prim::Select || !is_zeros(rewriter.program(), x.operands[2])) return false;
  const Instruction& mask = without_broadcast(rewriter, rewriter.operand_of(x, 0));
  if (mask.prim != Prim::Eq || rewriter.operand_of(mask, 0).prim != Prim::Iota) return false;
  return rewriter.operand_of(mask, 1).prim == Prim::SizeValue;
}

// What `slice_backward` records.
bool is_one_range(const Rewriter& rewriter, const Instruction& x) {
  return x.prim == Prim::UpdateSlice && is_zeros(rewriter.program(), x.operands[0]);
}

bool is_one_slice(const Rewriter& rewriter, const Instruction& x) {
  return is_one_position(rewriter, x) || is_one_range(rewriter, x);
}

bool has_slice_terms(const Rewriter& rewriter, const Instruction& sum, int count) {
  if (count == 1) return sum.prim == Prim::Add || is_one_slice(rewriter, sum);
  return sum.prim == Prim::Add && is_one_slice(rewriter, rewriter.operand_of(sum, 1)) &&
         has_slice_terms(rewriter, rewriter.operand_of(sum, 0), count - 1);
}

bool continues_slice_sum(const Rewriter& rewriter, const Instruction& sum) {
  if (sum.prim != Prim::Add) return false;
  const Instruction& total = rewriter.operand_of(sum, 0);
  return total.rank() == sum.rank() && is_one_slice(rewriter, rewriter.operand_of(sum, 1)) &&
         (total.prim == Prim::Scatter || has_slice_terms(rewriter, total, kFusedTerms));
}

/// Writes the scatter that stands for one such sum.
class SliceScatter {
 public:
  SliceScatter(Rewriter& rewriter, const Instruction& sum)
      : rewriter_(rewriter), sum_(sum), term_(rewriter.operand_of(sum, 1)) {}

  int write() { return term_.prim == Prim::UpdateSlice ? write_range() : write_position(); }

 private:
  int write_range() {
    const auto [dim, stride] = term_.attrs.as<SliceAttrs>();
    const int update = term_.operands[1];
    const Dims length{rewriter_.at(update).shape[dim]};
    int positions = add({.prim = Prim::Iota, .dtype = DType::I64, .shape = length});
    if (stride != 1) {
      const int factor =
          add({.prim = Prim::Constant, .dtype = DType::I64, .bits = static_cast<Bits>(stride)});
      positions = add({.prim = Prim::Mul,
                       .dtype = DType::I64,
                       .operands = {positions, factor},
                       .shape = length});
    }
    const int start = add({.prim = Prim::SizeValue, .dtype = DType::I64, .sizes = term_.sizes});
    positions = add(
        {.prim = Prim::Add, .dtype = DType::I64, .operands = {positions, start}, .shape = length});
    return scatter(update, dim, broadcast(positions, rewriter_.at(update).shape, {dim}));
  }

  int write_position() {
    const Instruction& mask = rewriter_.operand_of(term_, 0);
    const int dim = mask.prim == Prim::Broadcast ? mask.attrs.as<BroadcastAttrs>().dims[0] : 0;
    const int position = without_broadcast(rewriter_, mask).operands[1];
    Dims shape = term_.shape;
    shape[dim] = rewriter_.add_size({SizeTerm::Literal, 1});
    const int everywhere = term_.operands[1];
    const int update = rewriter_.at(everywhere).rank() == 0
                           ? broadcast(everywhere, shape, {})
                           : add({.prim = Prim::Slice,
                                  .dtype = sum_.dtype,
                                  .operands = {everywhere},
                                  .shape = shape,
                                  .attrs = SliceAttrs{dim},
                                  .sizes = rewriter_.at(position).sizes});
    return scatter(update, dim, broadcast(position, shape, {}));
  }

  int broadcast(int x, Dims shape, ArrayRef<int> dims) {
    if (dims.size() == shape.size()) return x;
    return add({.prim = Prim::Broadcast,
                .dtype = rewriter_.at(x).dtype,
                .operands = {x},
                .shape = std::move(shape),
                .attrs = BroadcastAttrs{dims}});
  }

  int scatter(int update, int dim, int positions) {
    Dims follows(sum_.rank());
    std::iota(follows.begin(), follows.end(), 0);
    follows[dim] = kIndexed;
    return add({.prim = Prim::Scatter,
                .dtype = sum_.dtype,
                .operands = {sum_.operands[0], update, positions},
                .shape = sum_.shape,
                .attrs = ScatterAttrs{follows, Combiner::Sum, /*is_unique=*/true}});
  }

  // A position that depends on data is in range only once its check has passed.
  int add(Instruction instruction) {
    instruction.after = checks_;
    return rewriter_.add(std::move(instruction));
  }

  Dims find_checks() const {
    Dims checks = term_.after;
    if (term_.prim == Prim::Select) {
      const Instruction& mask = without_broadcast(rewriter_, rewriter_.operand_of(term_, 0));
      checks.append(rewriter_.operand_of(mask, 1).after);
    }
    return checks;
  }

  Rewriter& rewriter_;
  const Instruction& sum_;
  const Instruction term_;
  const Dims checks_ = find_checks();
};

}  // namespace

Program scatter_slice_sums(const Program& program, Assumptions& /*assumptions*/) {
  return Rewriter::rewrite(program, [](Rewriter& rewriter, Instruction instruction) {
    if (continues_slice_sum(rewriter, instruction))
      return SliceScatter(rewriter, instruction).write();
    return rewriter.add(std::move(instruction));
  });
}

}  // namespace bellows
