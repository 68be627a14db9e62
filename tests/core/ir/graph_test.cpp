#include "../backends/cpu/support.h"
#include "bellows/ir/program/verify.h"
#include "bellows/runtime/execution/linearize.h"

namespace bellows {
namespace {

using Graph = CpuTest;

TEST_F(Graph, RoundTripsOfViewsLeaveNoNode) {
  const Value x = matrix(6, 4);
  EXPECT_EQ(transpose(transpose(x, 0, 1), 0, 1).get(), x.get());
  EXPECT_EQ(reshape(reshape(x, {2, 3, 4}), {6, 4}).get(), x.get());
  EXPECT_EQ(reverse(reverse(x, 1), 1).get(), x.get());
}

TEST_F(Graph, ADynamicDimensionMovesWithATranspose) {
  const Size n = new_symbol(size_value(0), {0, 10});
  const Value rows = slice(matrix(10, 2), 0, 0, n);
  EXPECT_EQ(transpose(rows, 0, 1).shape(), Shape({2, n}));
  EXPECT_EQ(matmul(transpose(rows, 0, 1), rows).shape(), Shape({2, 2}));
}

TEST_F(Graph, KeysHoldWiringButNoSizeOrScalar) {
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

TEST_F(Graph, ValuesThatAreStillHeldAreOutputs) {
  const Value held = exp(matrix(2, 2));
  const Value root = sin(cos(held));
  const Linearized work = linearize({root});
  ASSERT_EQ(work.outputs.size(), 2);
  EXPECT_EQ(work.nodes[work.outputs[0]].get(), held.get());
  EXPECT_TRUE(decode(work.key).instructions[0].donated);
}

TEST_F(Graph, KeepingANodeInMemoryClaimsNothing) {
  Value inner = exp(matrix(2, 2));
  const Value root = sin(inner);
  const std::shared_ptr<Node> kept = inner.unclaimed();
  inner = {};
  EXPECT_EQ(linearize({root}).outputs.size(), 1);

  inner = Value(Claim<Node>::renew(kept));
  EXPECT_EQ(linearize({root}).outputs.size(), 2);
  inner = {};
  compute({root}, "a test");
  EXPECT_FALSE(Claim<Node>::renew(kept));
}

TEST_F(Graph, ALongChainNeedsNoDeepStack) {
  constexpr int kLength = 200000;
  const int64_t before = pending_node_count();
  Value x = matrix(1, 1);
  for (int i = 0; i < kLength; ++i) x = -x;
  EXPECT_EQ(linearize({x}).nodes.size(), kLength + 1);
  x = {};
  EXPECT_EQ(pending_node_count(), before);
}

TEST_F(Graph, VerificationNamesTheStageAndTheInstruction) {
  const Value wrong = make_node(Prim::Add, DType::F32, {2, 3}, {matrix(2, 3), matrix(2, 4)});
  const Linearized work = linearize({wrong});
  try {
    verify(decode(work.key), work.numbers.slots, "some pass");
    FAIL() << "the program passed";
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("after some pass, %2"), std::string::npos);
  }
}

}  // namespace
}  // namespace bellows
