#include "bellows/ir/prim.h"

#include <array>
#include <iterator>
#include <utility>

namespace bellows {
namespace {

constexpr int kVaries = PrimInfo::kVaries;

constexpr std::pair<Prim, PrimInfo> kRows[] = {
    {Prim::Input, {"input", Category::Source, 0}},
    {Prim::Parameter, {"parameter", Category::Source, 0}},
    {Prim::Constant, {"constant", Category::Source, 0}},
    {Prim::SizeValue, {"size_value", Category::Source, 0}},
    {Prim::Iota, {"iota", Category::Source, 0}},
    {Prim::Cast, {"cast", Category::Arithmetic, 1}},
    {Prim::Bitcast, {"bitcast", Category::Arithmetic, 1}},
    {Prim::Neg, {"neg", Category::Arithmetic, 1, Domain::NumbersAndBool}},
    {Prim::Abs, {"abs", Category::Arithmetic, 1, Domain::NumbersAndBool}},
    {Prim::Not, {"not", Category::Arithmetic, 1, Domain::IntegersAndBool}},
    {Prim::Sqrt, {"sqrt", Category::Arithmetic, 1, Domain::Floats}},
    {Prim::Floor, {"floor", Category::Arithmetic, 1, Domain::Floats}},
    {Prim::Ceil, {"ceil", Category::Arithmetic, 1, Domain::Floats}},
    {Prim::Round, {"round", Category::Arithmetic, 1, Domain::Floats}},
    {Prim::Trunc, {"trunc", Category::Arithmetic, 1, Domain::Floats}},
    {Prim::Add, {"add", Category::Arithmetic, 2, Domain::Numbers}},
    {Prim::Sub, {"sub", Category::Arithmetic, 2, Domain::Numbers}},
    {Prim::Mul, {"mul", Category::Arithmetic, 2, Domain::Numbers}},
    {Prim::Div, {"div", Category::Arithmetic, 2, Domain::Numbers}},
    {Prim::Rem, {"rem", Category::Arithmetic, 2, Domain::Integers}},
    {Prim::Max, {"max", Category::Arithmetic, 2, Domain::NumbersAndBool}},
    {Prim::Min, {"min", Category::Arithmetic, 2, Domain::NumbersAndBool}},
    {Prim::And, {"and", Category::Arithmetic, 2, Domain::IntegersAndBool}},
    {Prim::Or, {"or", Category::Arithmetic, 2, Domain::IntegersAndBool}},
    {Prim::Xor, {"xor", Category::Arithmetic, 2, Domain::IntegersAndBool}},
    {Prim::ShiftLeft, {"shift_left", Category::Arithmetic, 2, Domain::IntegersAndBool}},
    {Prim::ShiftRight, {"shift_right", Category::Arithmetic, 2, Domain::IntegersAndBool}},
    {Prim::ShiftRightLogical,
     {"shift_right_logical", Category::Arithmetic, 2, Domain::IntegersAndBool}},
    {Prim::Eq, {"eq", Category::Comparison, 2, Domain::NumbersAndBool}},
    {Prim::Ne, {"ne", Category::Comparison, 2, Domain::NumbersAndBool}},
    {Prim::Lt, {"lt", Category::Comparison, 2, Domain::NumbersAndBool}},
    {Prim::Le, {"le", Category::Comparison, 2, Domain::NumbersAndBool}},
    {Prim::Select, {"select", Category::Arithmetic, 3}},
    {Prim::Exp, {"exp", Category::Math, 1, Domain::Floats}},
    {Prim::Expm1, {"expm1", Category::Math, 1, Domain::Floats}},
    {Prim::Log, {"log", Category::Math, 1, Domain::Floats}},
    {Prim::Log1p, {"log1p", Category::Math, 1, Domain::Floats}},
    {Prim::Sin, {"sin", Category::Math, 1, Domain::Floats}},
    {Prim::Cos, {"cos", Category::Math, 1, Domain::Floats}},
    {Prim::Tan, {"tan", Category::Math, 1, Domain::Floats}},
    {Prim::Tanh, {"tanh", Category::Math, 1, Domain::Floats}},
    {Prim::Erf, {"erf", Category::Math, 1, Domain::Floats}},
    {Prim::Pow, {"pow", Category::Math, 2, Domain::Floats}},
    {Prim::Atan2, {"atan2", Category::Math, 2, Domain::Floats}},
    {Prim::Fmod, {"fmod", Category::Math, 2, Domain::Floats}},
    {Prim::Broadcast, {"broadcast", Category::View, 1}},
    {Prim::Permute, {"permute", Category::View, 1}},
    {Prim::Reshape, {"reshape", Category::View, 1}},
    {Prim::Slice, {"slice", Category::View, 1}},
    {Prim::Reverse, {"reverse", Category::View, 1}},
    {Prim::Check, {"check", Category::Routine, kVaries}},
    {Prim::Barrier, {"barrier", Category::Routine, 2}},
    {Prim::Shard, {"shard", Category::Routine, 1}},
    {Prim::Gather, {"gather", Category::Indexing, kVaries}},
    {Prim::Concat, {"concat", Category::Indexing, kVaries}},
    {Prim::UpdateSlice, {"update_slice", Category::Indexing, 2}},
    {Prim::Scatter, {"scatter", Category::Indexing, kVaries}},
    {Prim::Reduce, {"reduce", Category::Reduction, 1}},
    {Prim::Scan, {"scan", Category::Reduction, 1}},
    {Prim::NonZero, {"nonzero", Category::Routine, 1}},
    {Prim::ArgSort, {"arg_sort", Category::Routine, 1}},
    {Prim::MatMul, {"matmul", Category::Routine, 2}},
    {Prim::Convolution, {"convolution", Category::Routine, 2}},
    {Prim::ConvolutionInputGradient, {"convolution_input_gradient", Category::Routine, 2}},
    {Prim::ConvolutionWeightGradient, {"convolution_weight_gradient", Category::Routine, 2}},
    {Prim::Attention, {"attention", Category::Routine, kVaries}},
    {Prim::AttentionGradient, {"attention_gradient", Category::Routine, kVaries, Domain::Any, 3}},
    {Prim::Recurrence, {"recurrence", Category::Routine, 5}},
    {Prim::RecurrenceGradient, {"recurrence_gradient", Category::Routine, 5}},
    {Prim::Suppress, {"suppress", Category::Routine, 2}},
    {Prim::PoolRegions, {"pool_regions", Category::Routine, 6}},
    {Prim::PoolRegionsGradient, {"pool_regions_gradient", Category::Routine, 6}},
    {Prim::SumAlignments, {"sum_alignments", Category::Routine, 4}},
    {Prim::Result, {"result", Category::Routine, 1}},
};

// The rows may come in any order. With a gap among them, this does not compile.
constexpr auto kByPrim = [] {
  std::array<PrimInfo, std::size(kRows)> table{};
  for (const auto& [prim, row] : kRows) table.at(static_cast<size_t>(prim)) = row;
  return table;
}();

}  // namespace

const PrimInfo& info(Prim prim) { return kByPrim.at(static_cast<size_t>(prim)); }

}  // namespace bellows
