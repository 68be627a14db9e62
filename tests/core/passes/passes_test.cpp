#include "bellows/passes/passes.h"

#include <algorithm>

#include "../backends/cpu/support.h"
#include "bellows/runtime/execution/linearize.h"

namespace bellows {
namespace {

class Passes : public CpuTest {
 protected:
  static OptimizedProgram optimized(ArrayRef<Value> roots,
                                    PassTarget target = {.has_free_reshapes = true}) {
    const Linearized work = linearize(roots);
    return run_passes(passes_for(target), decode(work.key), {work.numbers}, {.verifies = true});
  }

  static int64_t occurrences(const OptimizedProgram& result, Prim prim) {
    return std::ranges::count(result.program.instructions, prim, &Instruction::prim);
  }

  static constexpr PassTarget kAsStored{.reads_operands_as_stored = true};

  /// An operand of the routine that gives `root`, once the passes have run.
  static Instruction operand_of(const Value& root, int position, PassTarget target = kAsStored) {
    const Program program = optimized({root}, target).program;
    return program.instructions[program.instructions[program.outputs.back()].operands[position]];
  }

  static Value attention(const Value& query, const Value& key, const Value& value) {
    return make_node(Prim::Attention, DType::F32, query.shape(),
                     {query, key, value, constant(0.125, DType::F32)}, AttentionAttrs{});
  }

  Value random(ArrayRef<Size> shape, DType dtype = DType::F32) {
    return holding(dtype, shape, numbers(product(shape).constant()));
  }

  static SmallVector<Value> convolution_and_gradients(const Value& x, const Value& weight,
                                                      const Value& gradient) {
    const ConvolutionAttrs attrs{1, {1, 1}, {0, 0}, {1, 1}};
    return {
        make_node(Prim::Convolution, DType::F32, gradient.shape(), {x, weight}, attrs),
        make_node(Prim::ConvolutionInputGradient, DType::F32, x.shape(), {gradient, weight}, attrs),
        make_node(Prim::ConvolutionWeightGradient, DType::F32, weight.shape(), {gradient, x},
                  attrs)};
  }
};

TEST_F(Passes, IndicesAreSharedAndFloatsAreNot) {
  const Value x = matrix(2, 2);
  const Value y = matrix(2, 2);
  const Value root = select(x < y, exp(x), x) + select(x < y, exp(x), x);
  const OptimizedProgram result = optimized({root});
  EXPECT_EQ(occurrences(result, Prim::Lt), 1);
  EXPECT_EQ(occurrences(result, Prim::Exp), 2);
}

TEST_F(Passes, OutputsThatAreSharedStayTwo) {
  const Value x = holding(DType::I32, {3}, {1, 2, 3});
  const Value squares[] = {x * x, x * x};
  EXPECT_EQ(occurrences(optimized(squares), Prim::Mul), 1);
  compute(squares, "a test");
  for (const Value& square : squares)
    EXPECT_EQ(elements_of(square), std::vector<double>({1, 4, 9}));
}

TEST_F(Passes, AScatterOntoZerosTakesTheAddendAsItsBaseWhereThatIsExact) {
  const auto tally = [&](DType dtype, bool is_unique) {
    return scatter(zeros({4, 2}, dtype), cast(matrix(3, 2), dtype), {kIndexed, 1},
                   {coordinate({3, 2}, 0)}, Combiner::Sum, is_unique);
  };
  const auto last_of_sum = [&](DType dtype, bool is_unique) {
    const Value root = cast(matrix(4, 2), dtype) + tally(dtype, is_unique);
    const Program sum = optimized({root}).program;
    return sum.instructions[sum.outputs[0]].prim;
  };
  EXPECT_EQ(last_of_sum(DType::F32, true), Prim::Scatter);
  EXPECT_EQ(last_of_sum(DType::I32, false), Prim::Scatter);
  EXPECT_EQ(last_of_sum(DType::F32, false), Prim::Add);

  // Only the first addend can hold a -0, which adding 0 removes.
  const Value chain = matrix(4, 2) + tally(DType::F32, true) + tally(DType::F32, true);
  EXPECT_EQ(occurrences(optimized({chain}), Prim::Add), 1);
}

TEST_F(Passes, ALongSumOfSlicesTouchesOnlyTheSlices) {
  constexpr int kRows = 10;
  const Value nothing = zeros({kRows, 3}, DType::F32);
  const auto one_row = [&](int row) {
    const Value is_row = broadcast_in_dims(eq(iota(kRows), size_value(row)), nothing.shape(), {0});
    return select(is_row, holding(DType::F32, {1, 3}, {1, 2, 3}), nothing);
  };
  const auto two_rows = [&](int row) {
    return update_slice(nothing, holding(DType::F32, {2, 3}, {10, 20, 30, 40, 50, 60}), 0, row, 2);
  };
  Value total = one_row(0);
  for (int row = 1; row < kRows; ++row) total = total + one_row(row);
  total = total + two_rows(5);
  EXPECT_EQ(occurrences(optimized({total}), Prim::Scatter), kRows + 1 - 4);

  std::vector<double> expected;
  for (int row = 0; row < kRows; ++row) {
    for (const int column : {1, 2, 3}) {
      expected.push_back(column + (row == 5 ? 10 * column : row == 7 ? 10 * column + 30 : 0));
    }
  }
  EXPECT_EQ(elements_of(total), expected);
}

TEST_F(Passes, APointwiseConvolutionIsAProductWhereReshapesAreFree) {
  const Value x = random({2, 3, 5, 4});
  const Value weight = random({6, 1, 1, 4});
  const Value gradient = random({2, 3, 5, 6});
  const auto results = convolution_and_gradients(x, weight, gradient);
  EXPECT_EQ(occurrences(optimized(results), Prim::MatMul), 3);
  EXPECT_EQ(occurrences(optimized(results, {.has_free_reshapes = false}), Prim::MatMul), 0);

  const Value pixels = reshape(x, {30, 4});
  const Value filters = reshape(weight, {6, 4});
  const Value of_pixels = reshape(gradient, {30, 6});
  EXPECT_EQ(elements_of(results[0]), elements_of(matmul(pixels, transpose(filters, 0, 1))));
  EXPECT_EQ(elements_of(results[1]), elements_of(matmul(of_pixels, filters)));
  EXPECT_EQ(elements_of(results[2]), elements_of(matmul(transpose(of_pixels, 0, 1), pixels)));
}

TEST_F(Passes, RoutinesReadNarrowOperandsAsTheyAreStored) {
  const Value x = random({3, 5});
  const Value images = random({1, 4, 4, 3});
  const Value query = random({1, 3, 2, 4});
  const auto results_for = [&](const Value& stored) {
    const Value wide = cast(stored, DType::F32);
    const Value keys = reshape(wide, {1, 15, 2, 4});
    return SmallVector<Value>{matmul(x, transpose(slice(wide, 0, 2, 20), 0, 1)),
                              make_node(Prim::Convolution, DType::F32, {1, 3, 3, 10},
                                        {images, reshape(wide, {10, 2, 2, 3})},
                                        ConvolutionAttrs{1, {1, 1}, {0, 0}, {1, 1}}),
                              attention(query, keys, keys)};
  };
  const std::vector<double> elements = numbers(120);
  const auto expected = results_for(holding(DType::F32, {24, 5}, elements));
  for (const DType dtype : {DType::BF16, DType::F16, DType::I8}) {
    const auto results = results_for(holding(dtype, {24, 5}, elements));
    for (const Value& result : results) {
      EXPECT_EQ(operand_of(result, 1).dtype, dtype);
      EXPECT_EQ(operand_of(result, 1, {}).dtype, DType::F32);
    }
    for (const auto& [result, wanted] : llvm::zip(results, expected)) {
      for (const auto& [a, b] : llvm::zip(elements_of(result), elements_of(wanted)))
        EXPECT_NEAR(a, b, 1e-5);
    }
  }
}

TEST_F(Passes, OnlyCastsThatLoseNothingAreLeftToTheRoutine) {
  const auto dtype_read = [&](DType stored, DType between) {
    const Value weight = cast(cast(random({5, 4}, stored), between), DType::F32);
    return operand_of(matmul(random({3, 5}), weight), 1).dtype;
  };
  EXPECT_EQ(dtype_read(DType::I8, DType::BF16), DType::I8);
  EXPECT_EQ(dtype_read(DType::I8, DType::I32), DType::I8);
  EXPECT_EQ(dtype_read(DType::F32, DType::BF16), DType::BF16);
  EXPECT_EQ(dtype_read(DType::F16, DType::BF16), DType::BF16);
  EXPECT_EQ(dtype_read(DType::I8, DType::U8), DType::F32);
  EXPECT_EQ(dtype_read(DType::I16, DType::I32), DType::F32);
  EXPECT_EQ(dtype_read(DType::BF16, DType::I32), DType::F32);
}

TEST_F(Passes, AttentionReadsEachHeadOfAGroupOnce) {
  // From [batch, heads, tokens, depth], with the copies at dimension `at`.
  const auto repeated = [](const Value& x, int at) {
    Shape shape = x.shape();
    shape.insert(shape.begin() + at, 3);
    const Value copies = broadcast_to(unsqueeze(x, at), shape);
    return cast(transpose(reshape(copies, {x.size(0), 6, 5, 4}), 1, 2), DType::F32);
  };
  for (const int batch : {1, 2}) {
    for (const DType dtype : {DType::F32, DType::BF16}) {
      // Copies of all heads in turn are no groups of neighbours.
      for (const int at : {1, 2}) {
        const Value query = random({batch, 3, 6, 4});
        const Value key = random({batch, 2, 5, 4}, dtype);
        const Value value = random({batch, 2, 5, 4}, dtype);
        const Value root = attention(query, repeated(key, at), repeated(value, at));
        EXPECT_EQ(occurrences(optimized({root}, kAsStored), Prim::Broadcast), at == 2 ? 0 : 2);
        EXPECT_EQ(occurrences(optimized({root}, {}), Prim::Broadcast), 2);
        EXPECT_EQ(operand_of(root, kKey).dtype, dtype);
        const std::vector<double> actual = elements_of(root);
        const auto copy = [&](const Value& x) {
          return holding(DType::F32, {batch, 5, 6, 4}, elements_of(repeated(x, at)));
        };
        const std::vector<double> expected = elements_of(attention(query, copy(key), copy(value)));
        for (const auto& [a, b] : llvm::zip(actual, expected)) EXPECT_NEAR(a, b, 1e-5);
      }
    }
  }
}

TEST_F(Passes, AConvolutionAbsorbsPaddingWithZerosAlone) {
  for (const int fill : {0, 1}) {
    const Value margin = broadcast_to(constant(fill, DType::F32), {1, 2, 4, 3});
    const Value images = concat({margin, random({1, 4, 4, 3})}, 1);
    const Value root =
        convolution_and_gradients(images, random({5, 2, 2, 3}), random({1, 5, 3, 5}))[0];
    EXPECT_EQ(operand_of(root, 0).prim, fill == 0 ? Prim::Input : Prim::Concat);
    EXPECT_EQ(operand_of(root, 0, {}).prim, Prim::Concat);
  }
}

TEST_F(Passes, AGradientIsCroppedOnlyIfNothingElseUsesIt) {
  const auto gradient = [&] {
    return convolution_and_gradients(random({1, 6, 4, 3}), random({5, 2, 2, 3}),
                                     random({1, 5, 3, 5}))[1];
  };
  const Value whole = gradient();
  EXPECT_EQ(occurrences(optimized({exp(slice(whole, 1, 2, 3))}, kAsStored), Prim::Slice), 1);
  const Value alone = exp(slice(gradient(), 1, 2, 3));
  EXPECT_EQ(occurrences(optimized({alone}, kAsStored), Prim::Slice), 0);
}

TEST_F(Passes, NarrowFactorsAreMultipliedAsTheyAreUnlessTheUserWidenedThem) {
  using DTypes = std::vector<DType>;
  const auto widened = [&] {
    return transpose(cast(random({2, 2}, DType::BF16), DType::F32), 0, 1);
  };
  const auto dtypes_of_product = [](const Value& root) {
    const Program program = optimized({root}, {.multiplies_narrow_floats = true}).program;
    const auto& all = program.instructions;
    const auto product = std::ranges::find(all, Prim::MatMul, &Instruction::prim);
    return DTypes{all[product->operands[0]].dtype, all[product->operands[1]].dtype, product->dtype};
  };
  const auto narrow_product = [&](const Value& right) {
    return with_factors_of(DType::BF16, matmul(widened(), right));
  };
  const Value rounded = cast(transpose(narrow_product(widened()), 0, 1), DType::BF16);
  EXPECT_EQ(dtypes_of_product(rounded), DTypes(3, DType::BF16));
  const Value biased = cast(narrow_product(full({2, 2}, 1, DType::F32)) + 1, DType::BF16);
  EXPECT_EQ(dtypes_of_product(biased), DTypes({DType::BF16, DType::BF16, DType::F32}));
  const Value wide = cast(matmul(widened(), widened()), DType::BF16);
  EXPECT_EQ(dtypes_of_product(wide), DTypes(3, DType::F32));
}

TEST_F(Passes, AWiderWindowFailsTheGuardOnce) {
  for (const int window : {1, 2, 1, 2}) {
    const Value x = holding(DType::F32, {1, 2, 2, 1}, {1, 2, 3, 4});
    const Value weight = holding(DType::F32, {1, window, window, 1},
                                 std::vector<double>(size_t{1} * window * window, 1));
    const Value result = make_node(Prim::Convolution, DType::F32, {1, 3 - window, 3 - window, 1},
                                   {x, weight}, ConvolutionAttrs{1, {1, 1}, {0, 0}, {1, 1}});
    EXPECT_EQ(elements_of(result),
              window == 1 ? std::vector<double>({1, 2, 3, 4}) : std::vector<double>{10});
  }
  EXPECT_EQ(count(EventKind::Plan), 2);
}

}  // namespace
}  // namespace bellows
