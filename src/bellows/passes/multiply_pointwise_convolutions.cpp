#include <algorithm>

#include "bellows/passes/passes.h"
#include "bellows/passes/rewriter.h"

namespace bellows {
namespace {

bool is_pointwise(const Rewriter& rewriter, const Instruction& convolution,
                  Assumptions& assumptions) {
  if (!is_convolution(convolution.prim) || convolution.dtype != DType::F32) return false;
  const auto attrs = convolution.attrs.as<ConvolutionAttrs>();
  const auto all_are = [](const Dims& settings, int value) {
    return std::ranges::count(settings, value) == count_of(settings);
  };
  if (attrs.groups != 1 || !all_are(attrs.strides, 1) || !all_are(attrs.padding, 0)) return false;
  const bool gives_weight = convolution.prim == Prim::ConvolutionWeightGradient;
  const Instruction& weight = gives_weight ? convolution : rewriter.operand_of(convolution, 1);
  return std::ranges::all_of(ArrayRef<int>(weight.shape).drop_front().drop_back(), [&](int size) {
    return assumptions.size_is(rewriter.program(), size, 1);
  });
}

/// Writes the product that stands for one convolution. Images become [pixels, channels], and the
/// weight [filters, channels].
class PointwiseProduct {
 public:
  PointwiseProduct(Rewriter& rewriter, const Instruction& convolution)
      : rewriter_(rewriter), convolution_(convolution), spatial_(convolution.rank() - 2) {}

  int write() {
    const int first = as_pixels(convolution_.operands[0]);
    const int second = convolution_.operands[1];
    if (convolution_.prim == Prim::ConvolutionWeightGradient) {
      const int gradient = transposed(first);
      return reshape(product(gradient, as_pixels(second)), convolution_.shape, window({0, 1}));
    }
    const Dims& weight = rewriter_.at(second).shape;
    int right = reshape(second, {weight.front(), weight.back()}, window({1, 0}));
    if (convolution_.prim == Prim::Convolution) right = transposed(right);
    return reshape(product(first, right), convolution_.shape, {{{1, spatial_ + 1}, {1, 1}}});
  }

 private:
  // Keeps the first and the last dimension, with `unit` for each one between them.
  ReshapeAttrs window(ReshapeAttrs::Group unit) const {
    ReshapeAttrs attrs;
    attrs.groups.assign(spatial_ + 2, unit);
    attrs.groups.front() = attrs.groups.back() = {1, 1};
    return attrs;
  }

  int as_pixels(int images) {
    const Dims shape = rewriter_.at(images).shape;
    int pixels = shape[spatial_];
    for (int dim = spatial_ - 1; dim >= 0; --dim)
      pixels = rewriter_.add_size({SizeTerm::Mul, shape[dim], pixels});
    return reshape(images, {pixels, shape.back()}, {{{spatial_ + 1, 1}, {1, 1}}});
  }

  int reshape(int x, Dims shape, const ReshapeAttrs& attrs) {
    return rewriter_.add({.prim = Prim::Reshape,
                          .dtype = DType::F32,
                          .operands = {x},
                          .shape = std::move(shape),
                          .attrs = attrs});
  }

  int transposed(int matrix) {
    const Dims& shape = rewriter_.at(matrix).shape;
    return rewriter_.add({.prim = Prim::Permute,
                          .dtype = DType::F32,
                          .operands = {matrix},
                          .shape = {shape[1], shape[0]},
                          .attrs = PermuteAttrs{{1, 0}}});
  }

  int product(int left, int right) {
    return rewriter_.add({.prim = Prim::MatMul,
                          .dtype = DType::F32,
                          .operands = {left, right},
                          .shape = {rewriter_.at(left).shape[0], rewriter_.at(right).shape[1]}});
  }

  Rewriter& rewriter_;
  const Instruction& convolution_;
  int spatial_;
};

}  // namespace

Program multiply_pointwise_convolutions(const Program& program, Assumptions& assumptions) {
  return Rewriter::rewrite(program, [&](Rewriter& rewriter, Instruction instruction) {
    if (is_pointwise(rewriter, instruction, assumptions))
      return PointwiseProduct(rewriter, instruction).write();
    return rewriter.add(std::move(instruction));
  });
}

}  // namespace bellows
