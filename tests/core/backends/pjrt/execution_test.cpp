#include "../../support/process_support.h"
#include "bellows/runtime/execution/linearize.h"
#include "bellows/runtime/recording/dynamic_sizes.h"
#include "bellows/runtime/recording/selections.h"
#include "support.h"

namespace bellows {
namespace {

using Elements = std::vector<double>;

bool contains(const std::string& whole, const std::string& part) {
  return whole.find(part) != std::string::npos;
}

class PjrtExecution : public PjrtTest {
 protected:
  // Costs `width` elements for each true one, and gives their number.
  static double wide_count(const Value& mask, int64_t width) {
    const Value ones =
        broadcast_to(parameter(to_bits(1.0, DType::F64), DType::F64), {count_true(mask), width});
    return read(reduce_all(ones, Combiner::Sum))[0] / static_cast<double>(width);
  }
};

TEST_F(PjrtExecution, ACheapProgramCompilesOnceForAllCounts) {
  const int64_t before = compiles();
  for (const int64_t count : {3, 0, 500, 1, 1000}) {
    EXPECT_EQ(wide_count(first_of(1000, count), 4), count);
  }
  EXPECT_EQ(compiles() - before, 1);
}

TEST_F(PjrtExecution, CompilesGrowWithTheLogarithmOfACount) {
  const int64_t before = compiles();
  for (int64_t count = 100; count <= 1600; count += 20) {
    ASSERT_EQ(wide_count(first_of(1 << 16, count), 256), count);
  }
  // Four doublings, in steps of half an octave.
  EXPECT_GT(compiles() - before, 1);
  EXPECT_LE(compiles() - before, 9);
}

TEST_F(PjrtExecution, ASizeWithoutABoundRerunsWhenItOverflows) {
  for (const double length : {3, 70, 5000, 0}) {
    const Value definition = take_at(listed(DType::I64, {length}), 0, 0) + 0;
    const Size size = data_dependent_size(definition, {0, kUnbounded});
    const Value sum = reduce_all(iota(size) + 1, Combiner::Sum);
    EXPECT_EQ(read(sum).at(0), length * (length + 1) / 2);
  }
}

TEST_F(PjrtExecution, ACountOfACountIsFoundAfterIt) {
  for (const int64_t outer : {40000, 70000}) {
    const Value inner = iota(count_true(first_of(1 << 20, outer))) % 2 < 1;
    EXPECT_EQ(wide_count(inner, 32), outer / 2);
  }
}

TEST_F(PjrtExecution, MultiplesOfAnInputSizeOutgrowTheirCapacitiesTogether) {
  const int64_t before = compiles();
  for (int64_t length = 513; length <= 2048; length += 59) {
    const Value rows = broadcast_to(parameter(1, DType::I64), {3 * length, 2048});
    const Value sum = reduce_all(rows, Combiner::Sum) + reduce_all(iota(length), Combiner::Max);
    ASSERT_EQ(read(sum).at(0), 3 * length * 2048 + length - 1);
  }
  EXPECT_EQ(compiles() - before, 3);
}

TEST_F(PjrtExecution, InputsArriveWithAnyPadding) {
  for (const int64_t count : {7, 3, 300, 0, 20}) {
    const Value first = iota(count_true(first_of(count < 10 ? 10 : 400, count))) + 1;
    compute({first}, "a test");
    EXPECT_EQ(read(reduce_all(first, Combiner::Sum)).at(0), count * (count + 1) / 2);
  }
}

TEST_F(PjrtExecution, AFalseCheckRaisesWithItsDetails) {
  const Value index = checked_index(listed(DType::I64, {1, 9}), 4, Negatives::Refuse,
                                    ErrorKind::Index, "{} is not below {}");
  try {
    read(gather(floats({4}), {-1}, {index}, {2}));
    FAIL() << "nothing was raised";
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::Index);
    EXPECT_PRED2(contains, error.what(), "9 is not below 4");
  }
}

// weight + 1, if a parameter is not zero, with the weight donated.
Program checked_update() {
  Program program{.sizes = {{SizeTerm::Slot, 0}}, .outputs = {4}};
  program.instructions = {
      {.prim = Prim::Input, .dtype = DType::F32, .donated = true, .shape = {0}},
      {.prim = Prim::Parameter, .dtype = DType::Bool},
      {.prim = Prim::Check, .dtype = DType::Bool, .operands = {1, 1}},
      {.prim = Prim::Constant, .dtype = DType::F32, .bits = to_bits(1.0, DType::F32)},
      {.prim = Prim::Add, .dtype = DType::F32, .operands = {0, 3}, .shape = {0}}};
  return program;
}

/// Runs `checked_update`. The weight is left with what the back end has not used up.
Outcome update(Executable& executable, BufferRef& weight, bool passes) {
  Arguments arguments{{.slots = {3}, .parameters = {passes}}};
  arguments.inputs.push_back(std::move(weight));
  StageTimer unwatched;
  Outcome outcome = executable.run(arguments, unwatched);
  weight = std::move(arguments.inputs[0]);
  return outcome;
}

TEST_F(PjrtExecution, ADonatedWeightIsTakenAndSurvivesAFailure) {
  const auto executable = pjrt()->prepare(checked_update());
  BufferRef weight = listed(DType::F32, {0, 0, 0})->buffer.share();
  weight = update(*executable, weight, true).outputs.at(0).share();
  Outcome second = update(*executable, weight, true);
  EXPECT_TRUE(resident(weight).is_spent());
  weight = std::move(second.outputs.at(0));
  EXPECT_FALSE(resident(weight).host);

  const Outcome failed = update(*executable, weight, false);
  ASSERT_TRUE(failed.failure);
  EXPECT_EQ(failed.failure->instruction, 2);

  BufferRef other_owner = weight.share();
  const Outcome last = update(*executable, weight, true);
  EXPECT_EQ(read(input(DType::F32, {3}, last.outputs.at(0).share())), Elements(3, 3.0));
  EXPECT_EQ(read(input(DType::F32, {3}, std::move(other_owner))), Elements(3, 2.0));
}

TEST_F(PjrtExecution, ExecutablesComeBackFromTheDisk) {
  const TemporaryFolder folder;
  const auto backend = make_pjrt_backend({.cache_dir = folder.path()}, BELLOWS_TEST_PLUGIN);
  BufferRef weight = listed(DType::F32, {1, 2, 3})->buffer.share();
  for (const bool compiles : {true, false}) {
    const Outcome outcome = update(*backend->prepare(checked_update()), weight, true);
    EXPECT_EQ(outcome.compiled, compiles);
    EXPECT_EQ(read(input(DType::F32, {3}, outcome.outputs.at(0).share())), Elements({2, 3, 4}));
  }
}

TEST_F(PjrtExecution, AnExecutableThatHasLongBeenIdleIsUnloadedAndComesBack) {
  const TemporaryFolder folder;
  const auto backend = make_pjrt_backend({.cache_dir = folder.path()}, BELLOWS_TEST_PLUGIN);
  BufferRef weight = listed(DType::F32, {0, 0, 0})->buffer.share();
  const auto is_planned = [&](Executable& executable) {
    Outcome outcome = update(executable, weight, true);
    weight = std::move(outcome.outputs.at(0));
    return outcome.planned;
  };
  const auto idle = backend->prepare(checked_update());
  const auto busy = backend->prepare(checked_update());
  EXPECT_TRUE(is_planned(*idle) && is_planned(*busy));
  for (int other = 0; other < 512; ++other) {
    ASSERT_TRUE(is_planned(*backend->prepare(checked_update())));
    ASSERT_FALSE(is_planned(*busy));
  }
  EXPECT_TRUE(is_planned(*idle));
  EXPECT_EQ(read(input(DType::F32, {3}, std::move(weight))), Elements(3, 1027.0));
}

TEST_F(PjrtExecution, TextPadsACountToItsBound) {
  const Value squares = iota(count_true(first_of(12, 5))) * parameter(37, DType::I64);
  const Linearized work = linearize({squares});
  const std::string module = stablehlo_text(decode(work.key), work.numbers);
  EXPECT_PRED2(contains, module,
               "@main(%input0: tensor<12xi1>) -> (tensor<i64>, tensor<12xi64>, tensor<1xi64>)");
  EXPECT_PRED2(contains, module, "dense<37>");
}

}  // namespace
}  // namespace bellows
