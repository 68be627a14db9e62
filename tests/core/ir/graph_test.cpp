#include <gtest/gtest.h>

#include "bellows/ir/graph/expression.h"
#include "bellows/ir/program/verify.h"
#include "bellows/passes/simplify.h"
#include "bellows/runtime/execution/linearize.h"

namespace bellows {
namespace {

Value matrix(int64_t rows, int64_t columns) {
  return input(DType::F32, {rows, columns},
               std::make_shared<ResidentBuffer>(allocate(4 * rows * columns)));
}

int occurrences(const Program& program, Prim prim) {
  const std::vector<bool> is_live = find_live(program);
  int count = 0;
  for (size_t id = 0; id < is_live.size(); ++id)
    count += is_live[id] && program.instructions[id].prim == prim;
  return count;
}

TEST(Graph, RoundTripsOfViewsLeaveNoNode) {
  const Value x = matrix(6, 4);
  EXPECT_EQ(transpose(transpose(x, 0, 1), 0, 1).get(), x.get());
  EXPECT_EQ(reshape(reshape(x, {2, 3, 4}), {6, 4}).get(), x.get());
  EXPECT_EQ(reverse(reverse(x, 1), 1).get(), x.get());
}

TEST(Graph, ADynamicDimensionMovesWithATranspose) {
  const Size n = new_symbol(size_value(0), {0, 10});
  const Value rows = slice(matrix(10, 2), 0, 0, n);
  EXPECT_EQ(transpose(rows, 0, 1).shape(), Shape({2, n}));
  EXPECT_EQ(matmul(transpose(rows, 0, 1), rows).shape(), Shape({2, 2}));
}

TEST(Graph, KeysHoldWiringButNoSizeOrScalar) {
  const auto key = [](int64_t rows, double factor, bool swapped) {
    const Value a = matrix(rows, 3);
    const Value b = matrix(rows, 3);
    return linearize(
               {(a - b) * (swapped ? a : b) * parameter(to_bits(factor, DType::F32), DType::F32)})
        .key;
  };
  EXPECT_EQ(key(3, 0.5, false), key(70, 3, false));
  EXPECT_NE(key(3, 0.5, false), key(3, 0.5, true));
}

TEST(Graph, ValuesThatAreStillHeldAreOutputs) {
  const Value held = exp(matrix(2, 2));
  const Value root = sin(cos(held));
  const Linearized work = linearize({root});
  ASSERT_EQ(work.outputs.size(), 2);
  EXPECT_EQ(work.nodes[work.outputs[0]].get(), held.get());
  EXPECT_TRUE(decode(work.key).instructions[0].donated);
}

TEST(Graph, ALongChainNeedsNoDeepStack) {
  constexpr int kLength = 200000;
  const int64_t before = pending_node_count();
  Value x = matrix(1, 1);
  for (int i = 0; i < kLength; ++i) x = -x;
  EXPECT_EQ(linearize({x}).nodes.size(), kLength + 1);
  x = {};
  EXPECT_EQ(pending_node_count(), before);
}

TEST(Graph, VerificationNamesTheStageAndTheInstruction) {
  const Value wrong = make_node(Prim::Add, DType::F32, {2, 3}, {matrix(2, 3), matrix(2, 4)});
  const Linearized work = linearize({wrong});
  try {
    verify(decode(work.key), work.arguments.slots, "some pass");
    FAIL() << "the program passed";
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("after some pass, %2"), std::string::npos);
  }
}

TEST(Passes, IndicesAreSharedAndFloatsAreNot) {
  const Value x = matrix(2, 2);
  const Value y = matrix(2, 2);
  const Value root = select(x < y, exp(x), x) + select(x < y, exp(x), x);
  Program program = decode(linearize({root}).key);
  share_repeated_indices(program);
  EXPECT_EQ(occurrences(program, Prim::Lt), 1);
  EXPECT_EQ(occurrences(program, Prim::Exp), 2);
}

TEST(Passes, AScatterOntoZerosTakesTheAddendAsItsBase) {
  const Value root = matrix(4, 2) + scatter(zeros({4, 2}, DType::F32), matrix(3, 2), {-1, 1},
                                            {coordinate({3, 2}, 0)}, Combiner::Sum, true);
  Program program = decode(linearize({root}).key);
  accumulate_into_addend(program);
  EXPECT_EQ(occurrences(program, Prim::Add), 0);
  EXPECT_EQ(occurrences(program, Prim::Scatter), 1);
  EXPECT_EQ(occurrences(program, Prim::Constant), 0);
}

}  // namespace
}  // namespace bellows
