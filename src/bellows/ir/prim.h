#pragma once

#include <cstdint>
#include <string_view>

namespace bellows {

/// The primitives. Their attributes are in attrs.h. "sizes" are a node's extra size expressions,
/// which are run-time parameters like its shape.
enum class Prim : uint8_t {
  // Sources.
  Input,      ///< A dense row-major buffer.
  Parameter,  ///< A rank-0 value that is no part of the cache key.
  Constant,   ///< A rank-0 value that is.
  SizeValue,  ///< sizes[0] as a rank-0 I64.
  Iota,       ///< 0, 1, 2, ... as a rank-1 I64.

  // Elementwise. Each operand has the result's shape or rank 0. Integers wrap; no fast-math.
  Cast,     ///< As C++ converts; a float reaches U8, I8 and I16 through I64; to Bool is `!= 0`.
  Bitcast,  ///< Between types of one size, never Bool.
  Neg,
  Abs,
  Not,  ///< Bitwise on integers, logical on Bool. So are And, Or and Xor.
  Sqrt,
  Floor,
  Ceil,
  Round,  ///< Ties go to even.
  Trunc,
  Add,  ///< Add, Sub, Mul, Div and Rem do not take Bool.
  Sub,
  Mul,
  Div,  ///< Integers truncate. Dividing them by 0 gives any value, and never traps.
  Rem,  ///< Integers only, with the dividend's sign. Never traps.
  Max,  ///< Max and Min pass NaN on.
  Min,
  And,
  Or,
  Xor,
  ShiftLeft,          ///< A count outside [0, width) shifts everything out, here and below.
  ShiftRight,         ///< Arithmetic on signed types.
  ShiftRightLogical,  ///< Fills with zeros.
  Eq,
  Ne,
  Lt,
  Le,
  Select,  ///< (condition, if true, if false).

  // Elementwise functions of floats, with the special values of their C namesakes.
  Exp,
  Expm1,
  Log,
  Log1p,
  Sin,
  Cos,
  Tan,
  Tanh,
  Erf,
  Pow,
  Atan2,
  Fmod,

  // Views.
  Broadcast,
  Permute,
  Reshape,  ///< Row-major.
  Slice,    ///< From sizes[0]. Always in range.
  Reverse,

  /// (value, condition, details...): `value`, once the rank-0 Bool `condition` is found true. If it
  /// is false the execution fails, and the rank-0 I64 details go into the message. An assertion on
  /// sizes also has its condition in sizes[0].
  Check,
  /// (value, anchor): `value`. Work on it starts after `anchor` is computed, and is not merged with
  /// equal work on `value` itself. Recorded only where `PassTarget::merges_equal_work`.
  Barrier,
  /// Its operand, spread over the devices as its Sharding says. Recorded only where the back end
  /// has several devices.
  Shard,

  /// (source, indices...). Indices are I64, have the result's shape, and are in range, if need be
  /// by passing through a Check.
  Gather,
  Concat,
  UpdateSlice,  ///< (base, update): `base`, with `update` where Slice would read.
  /// (base, update, indices...): `base`, with each element of `update` combined into the place that
  /// Gather would read it from. With Combiner::Replace the last in row-major order wins.
  Scatter,
  Reduce,  ///< May reduce no elements.
  Scan,    ///< Inclusive.

  /// I64 [rank, count]: the coordinates of a Bool operand's true elements, in row-major order.
  NonZero,
  /// I64: the positions that sort the last dimension, stably, with NaN greatest. The result's last
  /// dimension may be shorter, which keeps the first positions.
  ArgSort,
  MatMul,  ///< [m,k] x [k,n], or [b,m,k] x [b,k,n], in F32 or F64.
  /// (input [n,spatial...,c], weight [o,window...,c/groups]) gives [n,spatial...,o], in F32 or F64.
  Convolution,
  ConvolutionInputGradient,   ///< (result gradient, weight).
  ConvolutionWeightGradient,  ///< (result gradient, input).
  /// softmax(scale * query . key + bias) . value in F32, with the operands of AttentionOperand.
  /// query [b,q,h,d], key [b,k,h,d], value [b,k,h,e] and bias [b,h,q,k] give [b,q,h,e]. Causal
  /// hides key j from query i when j > i. A query that sees no key
  /// gives zeros. With offsets b is 1, each sequence attends to its own keys, causality counts from
  /// its start, and queries outside all sequences give zeros. Dropout keeps the weight at row-major
  /// position p of [b,h,q,k] when uniform(seed, p) >= rate (random.h), scaled by 1 / (1 - rate).
  Attention,
  /// Attention's operands and then the result's gradient give three results: the gradients of the
  /// query, the key and the value.
  AttentionGradient,
  /// Runs an RNN over t time steps, in F32. weight [g,h,h], I64 active [t], gates [t,b,g,h],
  /// bias [g,h] and the initial state [b,s,h] give [t+1,b,k,h]: the initial state, and then the
  /// trace at each time. g, s and k are the mode's RnnBlocks, and unused blocks are 0. The gates
  /// from the hidden state are `weight . hidden + bias`. At time i, rows from active[i] on keep
  /// their state.
  Recurrence,
  /// weight, active, the trace, and the gradients of the hidden states [t,b,h] and of the last
  /// state [b,s,h] give [t+1,b,k,h]: the gradient of the initial state, then that at each time.
  RecurrenceGradient,
  /// Greedy non-maximum suppression. boxes [n,4], as left, top, right and bottom, and a threshold
  /// give Bool [n]: whether no earlier survivor's intersection over union with a box exceeds it.
  Suppress,
  /// Weighted sums of pixels, with the operands of RegionOperand. images [n,y,x,c] give [k,p,q,c].
  /// Each of k regions has an I64 image. Each of its p rows of bins has some taps: I64 rows [k,p,a]
  /// and their weights. So do its q columns. A bin sums over each pair of a row's tap and a
  /// column's, but for taps at a negative position. All else is in range.
  PoolRegions,
  PoolRegionsGradient,  ///< The same operands, with the result's gradient for the images.
  /// The forward variables of connectionist temporal classification, with the operands of
  /// AlignmentOperand. scores [b,t,c] and I64 labels [b,s] give [b,t,s]: the logarithm of the sum
  /// of exp(score) over the paths from one of the first two states to that state at that frame. A
  /// path stays, moves on one state, or two if the labels differ. Every other label, from the
  /// first, is the same blank. Beyond a sequence's I64 counts of frames and states, it is -inf.
  SumAlignments,

  /// One result of its operand, which has several. Such an operand has rank 0 and no elements of
  /// its own, and only a Result may use it, one for each index.
  Result,
};

enum class Category : uint8_t {
  Source,
  Arithmetic,
  Comparison,
  Math,
  View,
  Indexing,
  Reduction,
  Routine,
};

/// The operands that an elementwise primitive takes. Only `Any` includes the narrow floats.
enum class Domain : uint8_t { Any, NumbersAndBool, Numbers, Floats, Integers, IntegersAndBool };

/// Sum and Product do not take Bool or narrow floats. Max and Min pass NaN on.
enum class Combiner : uint8_t { Replace, Sum, Product, Max, Min };

/// The operands that are always there. AttentionAttrs places the others.
enum AttentionOperand : uint8_t { kQuery, kKey, kValue, kScale };

enum RecurrenceOperand : uint8_t {
  kRecurrentWeight,
  kActiveRows,
  kGates,
  kHiddenBias,
  kInitialState
};
enum RecurrenceGradientOperand : uint8_t { kTrace = kGates, kOutputGradient, kFinalGradient };

enum RegionOperand : uint8_t {
  kPooled,
  kRegionImages,
  kTapRows,
  kRowWeights,
  kTapColumns,
  kColumnWeights
};

enum AlignmentOperand : uint8_t { kFrameScores, kStateLabels, kFrameCounts, kStateCounts };

struct PrimInfo {
  static constexpr int kVaries = -1;

  std::string_view name;
  Category category;
  int arity;
  Domain domain = Domain::Any;
  int results = 1;
};

const PrimInfo& info(Prim prim);

inline bool is_elementwise(Prim prim) {
  const Category category = info(prim).category;
  return category == Category::Arithmetic || category == Category::Comparison ||
         category == Category::Math;
}
inline bool is_view(Prim prim) { return info(prim).category == Category::View; }
/// A view that has all of its operand's elements, so that a copy of it would free no memory.
inline bool is_rearrangement(Prim prim) { return is_view(prim) && prim != Prim::Slice; }
inline bool has_several_results(Prim prim) { return info(prim).results > 1; }

inline bool is_convolution(Prim prim) {
  return prim == Prim::Convolution || prim == Prim::ConvolutionInputGradient ||
         prim == Prim::ConvolutionWeightGradient;
}

inline bool is_attention(Prim prim) {
  return prim == Prim::Attention || prim == Prim::AttentionGradient;
}

}  // namespace bellows
