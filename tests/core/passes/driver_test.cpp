#include "bellows/passes/driver.h"

#include <sstream>

#include "../backends/cpu/support.h"
#include "bellows/passes/passes.h"
#include "bellows/passes/rewriter.h"
#include "bellows/runtime/execution/linearize.h"
#include "bellows/runtime/recording/selections.h"

namespace bellows {
namespace {

using PassDriver = CpuTest;

Value number(double value) { return parameter(to_bits(value, DType::F32), DType::F32); }

// x * a - x * b is x * a - x * a, if the two scalars are the same.
Program merge_equal_factors(const Program& program, Assumptions& assumptions) {
  return Rewriter::rewrite(program, [&](Rewriter& rewriter, Instruction instruction) {
    if (instruction.prim == Prim::Sub &&
        assumptions.same_scalar(rewriter.operand_of(rewriter.operand_of(instruction, 0), 1),
                                rewriter.operand_of(rewriter.operand_of(instruction, 1), 1))) {
      instruction.operands[1] = instruction.operands[0];
    }
    return rewriter.add(std::move(instruction));
  });
}

Program add_to_a_bool(const Program& program, Assumptions& /*assumptions*/) {
  return Rewriter::rewrite(program, [](Rewriter& rewriter, Instruction instruction) {
    if (instruction.prim == Prim::And) instruction.prim = Prim::Add;
    return rewriter.add(std::move(instruction));
  });
}

TEST_F(PassDriver, EqualScalarsAreAssumedOnlyUntilTheyDiffer) {
  ExecutableCache cache(*runtime().backend,
                        {{"merge", merge_equal_factors}, {"dead", remove_dead_code}},
                        {.verifies = true});
  const Value x = matrix(2, 2);
  const auto find = [&](double a, double b) {
    const Value root = x * number(a) - x * number(b);
    const Linearized work = linearize({root});
    return cache.find(work.key, work.numbers);
  };
  EXPECT_EQ(find(0.5, 0.5).program->origins, std::vector<int>({0, 1, 2, 5}));
  EXPECT_FALSE(find(3, 3).has_failed_guard);
  EXPECT_TRUE(find(3, 4).has_failed_guard);
  const ExecutableCache::Found general = find(2, 2);
  EXPECT_FALSE(general.has_failed_guard);
  EXPECT_EQ(general.program->origins.size(), 6);
}

TEST_F(PassDriver, OnlyAYesLeavesAGuard) {
  const Program program{.sizes = {{SizeTerm::Slot, 0},
                                  {SizeTerm::Slot, 1},
                                  {SizeTerm::Slot, 2},
                                  {SizeTerm::Symbol, 0, 0},
                                  {SizeTerm::Mul, 3, 0},
                                  {SizeTerm::Mul, 3, 1},
                                  {SizeTerm::Mul, 3, 2}}};
  const SideTable samples[] = {{.slots = {4, 4, 4}}, {.slots = {7, 7, 9}}};
  Assumptions assumptions(samples);
  EXPECT_FALSE(assumptions.same_size(program, 4, 6));
  EXPECT_FALSE(assumptions.same_size(program, 3, 0));
  EXPECT_FALSE(assumptions.size_is(program, 0, 4));
  EXPECT_TRUE(assumptions.same_size(program, 4, 5));
  const Guards guards = assumptions.take_guards();
  EXPECT_EQ(guards.count(), 1);
  EXPECT_TRUE(guards.hold_for({.slots = {1, 1, 2}}));
  EXPECT_FALSE(guards.hold_for({.slots = {1, 2, 2}}));
}

TEST_F(PassDriver, NamesThePassThatBreaksAProgram) {
  const Value root = (matrix(2, 2) < 1) & (matrix(2, 2) < 2);
  const Linearized work = linearize({root});
  try {
    run_passes({{"add_to_a_bool", add_to_a_bool}}, decode(work.key), {work.numbers},
               {.verifies = true});
    FAIL() << "the program passed";
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("after add_to_a_bool"), std::string::npos);
  }
}

TEST_F(PassDriver, DumpsEachPassAndWhatItChanged) {
  const Value x = matrix(2, 2);
  const Value y = matrix(2, 2);
  const Value less = x < y;
  const Value less_again = x < y;
  const Value root = less & less_again;
  const Linearized work = linearize({root});
  std::ostringstream dump;
  run_passes(passes_for({}), decode(work.key), {work.numbers}, {.dump = &dump});
  const std::string text = dump.str();
  EXPECT_TRUE(text.starts_with("recorded\n%0: f32[$0, $1] = input"));
  EXPECT_GT(text.find("and(%2, %2)"), text.find("pass share_repeated_indices, "));
  EXPECT_TRUE(text.ends_with(" us: no change\n")) << text;
}

TEST_F(PassDriver, AFailureIsBlamedOnTheRecordedInstruction) {
  const Value index = holding(DType::I64, {2}, {0, 5});
  // Sharing the repeated product moves the check to an earlier place.
  const Value root = checked_index(index * index + index * index, 3, Negatives::Refuse,
                                   ErrorKind::Index, "{} is too large");
  try {
    compute({root}, "a test");
    FAIL() << "the check passed";
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "50 is too large");
  }
}

}  // namespace
}  // namespace bellows
