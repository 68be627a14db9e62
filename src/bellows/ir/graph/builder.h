#pragma once

#include "bellows/ir/graph/node.h"

// One function for each primitive; prim.h has their meanings. Dimensions are never negative. They
// fold what is trivial, so the result may be an operand. Sizes that must match are the caller's to
// establish, with `surely_equal` or an assertion.

namespace bellows {

Value input(DType dtype, ArrayRef<Size> shape, BufferRef buffer);
Value parameter(Bits bits, DType dtype);
Value constant_bits(Bits bits, DType dtype);
Value size_value(const Size& size);
Value iota(const Size& length);

/// For numbers in an operator's own formula. A user's number is a `parameter`, or it would compile.
inline Value constant(double value, DType dtype) {
  return constant_bits(to_bits(value, dtype), dtype);
}

/// Broadcasts as NumPy does, where only a static 1 stretches. The operands have one dtype, apart
/// from the condition of Select.
Value elementwise(Prim prim, ArrayRef<Value> operands);
Value cast(const Value& x, DType dtype);
Value bitcast(const Value& x, DType dtype);

/// Dimension i of `x` becomes dimension dims[i] of `shape`, and stretches if it is a static 1.
Value broadcast_in_dims(const Value& x, ArrayRef<Size> shape, ArrayRef<int> dims);
/// Aligns the last dimensions.
Value broadcast_to(const Value& x, ArrayRef<Size> shape);
Value permute(const Value& x, ArrayRef<int> order);
Value reshape(const Value& x, ArrayRef<Size> shape);
Value slice(const Value& x, int dim, const Size& start, const Size& length, int stride = 1);
Value reverse(const Value& x, int dim);

/// GatherAttrs explains `follows`. The indices are broadcast to `shape`, aligned at the end.
Value gather(const Value& source, ArrayRef<int> follows, ArrayRef<Value> indices,
             ArrayRef<Size> shape);
/// The indices are broadcast to the update's shape, last dimensions aligned.
Value scatter(const Value& base, const Value& update, ArrayRef<int> follows,
              ArrayRef<Value> indices, Combiner combiner, bool unique);
Value concat(ArrayRef<Value> parts, int dim);
Value update_slice(const Value& base, const Value& update, int dim, const Size& start,
                   int stride = 1);

/// Drops `dims`, given in any order.
Value reduce(const Value& x, Combiner combiner, ArrayRef<int> dims);
Value scan(const Value& x, Combiner combiner, int dim);

Value arg_sort(const Value& x, bool descending, const Size& kept);
/// The position of the `place`-th least element, counting from 1. The last dimension becomes 1.
Value arg_select(const Value& x, const Size& place);
Value matmul(const Value& a, const Value& b);

/// Any primitive, with nothing folded or broadcast. The way to make the other routines.
Value make_node(Prim prim, DType dtype, ArrayRef<Size> shape, ArrayRef<Value> operands,
                Attrs attrs = {}, ArrayRef<Size> sizes = {});

/// The same for a primitive with several results. Computing one computes all that are used.
SmallVector<Value> make_results(Prim prim, DType dtype, ArrayRef<Value> operands, Attrs attrs);

/// Notes on a new product, convolution or attention that its operator has this dtype, which holds
/// its factors exactly.
Value with_factors_of(DType dtype, Value routine);

/// Has each new node that `depends_on_numerics` ask `source` for them.
void take_numerics_from(Numerics (*source)());

/// Whether a value is one scalar, repeated.
inline bool is_splat(const Value& x) {
  return x->prim == Prim::Broadcast && x->operands[0].rank() == 0;
}

/// A new symbol, whose value is the rank-0 I64 `definition`.
Size new_symbol(const Value& definition, Range range);

}  // namespace bellows
