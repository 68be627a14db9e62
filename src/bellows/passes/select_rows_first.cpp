#include <algorithm>

#include "bellows/passes/passes.h"
#include "bellows/passes/rewriter.h"

namespace bellows {
namespace {

// Enough for a bias, an activation and the views between them.
constexpr int kMostBetween = 12;

/// Whether a Gather takes the rows that a mask over all of them marks, and so never more than all.
bool gathers_by_mask(const Rewriter& rewriter, const Instruction& gather) {
  const ArrayRef<int> follows = gather.attrs.as<GatherAttrs>().follows;
  const ArrayRef<int> indices = ArrayRef<int>(gather.operands).drop_front();
  if (gather.rank() != 2 || follows.size() != indices.size() + 1 || follows.back() != 1)
    return false;
  return std::ranges::all_of(indices, [&](int id) {
    const Instruction& index = rewriter.at(id);
    if (index.prim != Prim::Broadcast || index.attrs.as<BroadcastAttrs>().dims != ArrayRef{0})
      return false;
    while (is_view(rewriter.at(id).prim)) id = rewriter.at(id).operands[0];
    return rewriter.at(id).prim == Prim::NonZero &&
           rewriter.operand_of(rewriter.at(id), 0).rank() == count_of(indices);
  });
}

bool selects_rows(const Rewriter& rewriter, const Instruction& instruction) {
  if (instruction.prim == Prim::Gather) return gathers_by_mask(rewriter, instruction);
  return instruction.prim == Prim::Slice &&
         instruction.attrs.as<SliceAttrs>().dim < instruction.rank() - 1;
}

bool reshapes_rows(const Instruction& instruction) {
  if (instruction.prim != Prim::Reshape) return false;
  const ReshapeAttrs::Group last = instruction.attrs.as<ReshapeAttrs>().groups.back();
  return last.operand_dims == 1 && last.result_dims == 1;
}

/// Moves one selection of rows towards the products that it selects from.
class Selection {
 public:
  Selection(Rewriter& rewriter, FunctionRef<bool(int)> has_one_use, const Instruction& selection)
      : rewriter_(rewriter), has_one_use_(has_one_use), steps_{selection} {}

  bool reaches_product(int id, int between = 0) const {
    const Instruction& value = rewriter_.at(id);
    if (between > kMostBetween || !has_one_use_(id) || value.rank() < 2) return false;
    if (value.prim == Prim::MatMul) return value.rank() == 2;
    return (is_elementwise(value.prim) || reshapes_rows(value)) &&
           std::ranges::any_of(value.operands,
                               [&](int operand) { return reaches_product(operand, between + 1); });
  }

  int computed_from(int id) {
    Instruction value = rewriter_.at(id);
    if (value.rank() == 0) return id;
    if (!reaches_product(id)) return taken_from(id);
    if (value.prim == Prim::MatMul) return multiplied(std::move(value));
    if (value.prim == Prim::Reshape) {
      steps_.push_back(value);
      const int result = computed_from(value.operands[0]);
      steps_.pop_back();
      return result;
    }
    for (int& operand : value.operands) operand = computed_from(operand);
    value.shape = steps_.front().shape;
    return rewriter_.add(std::move(value));
  }

 private:
  /// The same rows of a value, whatever their length.
  int taken_from(int id) {
    const int length = rewriter_.at(id).shape.back();
    for (Instruction step : llvm::reverse(steps_)) {
      step.operands[0] = id;
      step.dtype = rewriter_.at(id).dtype;
      step.shape.back() = length;
      for (int& index : llvm::drop_begin(step.operands)) {
        Instruction spread = rewriter_.at(index);
        spread.shape.back() = length;
        index = rewriter_.add(std::move(spread));
      }
      id = rewriter_.add(std::move(step));
    }
    return id;
  }

  int multiplied(Instruction product) {
    const Dims shape = steps_.front().shape;
    const int leading = count_of(shape) - 1;
    const int left = taken_from(product.operands[0]);
    product.shape[0] = shape[0];
    for (const int size : ArrayRef<int>(shape).slice(1, leading - 1))
      product.shape[0] = rewriter_.add_size({SizeTerm::Mul, product.shape[0], size});
    product.operands[0] =
        reshape(left, {product.shape[0], rewriter_.at(left).shape.back()}, {leading, 1});
    return reshape(rewriter_.add(std::move(product)), shape, {1, leading});
  }

  int reshape(int id, Dims shape, ReshapeAttrs::Group rows) {
    if (rows.operand_dims == rows.result_dims) return id;
    return rewriter_.add({.prim = Prim::Reshape,
                          .dtype = rewriter_.at(id).dtype,
                          .operands = {id},
                          .shape = std::move(shape),
                          .attrs = ReshapeAttrs{{rows, {1, 1}}}});
  }

  Rewriter& rewriter_;
  FunctionRef<bool(int)> has_one_use_;
  /// The selection, and then the reshapes before it, from the last to the first.
  std::vector<Instruction> steps_;
};

}  // namespace

Program select_rows_first(const Program& program, Assumptions& /*assumptions*/) {
  const std::vector<int> uses = count_uses(program);
  std::vector<bool> is_shared;  // By places in the new program.
  const auto has_one_use = [&](int id) { return id >= count_of(is_shared) || !is_shared[id]; };
  return Rewriter::rewrite(program, [&](Rewriter& rewriter, Instruction instruction) {
    int id = Rewriter::kDropped;
    if (selects_rows(rewriter, instruction)) {
      Selection selection(rewriter, has_one_use, instruction);
      if (selection.reaches_product(instruction.operands[0]))
        id = selection.computed_from(instruction.operands[0]);
    }
    if (id == Rewriter::kDropped) id = rewriter.add(std::move(instruction));
    is_shared.resize(id + 1);
    is_shared[id] = uses[rewriter.old_id()] > 1;
    return id;
  });
}

}  // namespace bellows
