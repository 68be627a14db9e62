#include "bellows/ir/graph/builder.h"

#include <algorithm>

#include "bellows/ir/graph/expression.h"
#include "bellows/ir/graph/given.h"
#include "bellows/ir/shape_rules.h"
#include "bellows/ir/size/polynomial.h"
#include "bellows/support/recycling_allocator.h"

namespace bellows {
namespace {

Numerics (*numerics_source)() = nullptr;

bool any_symbolic(ArrayRef<Size> sizes) {
  return std::ranges::any_of(sizes, [](const Size& size) { return !size.is_static(); });
}

Value scalar(Prim prim, Bits bits, DType dtype) {
  auto node = std::allocate_shared<Node>(RecyclingAllocator<Node>(), prim, dtype, ArrayRef<Size>());
  node->bits = bits;
  return Value(Claim<Node>(std::move(node)));
}

const Value& without_splat(const Value& x) { return is_splat(x) ? x->operands[0] : x; }

bool is_constant_one(const Value& x) {
  return x->prim == Prim::Constant && x->bits == to_bits(int64_t{1}, x.dtype());
}

void broadcast_into(Shape& shape, ArrayRef<Size> other) {
  if (other.size() > shape.size()) shape.insert(shape.begin(), other.size() - shape.size(), 1);
  for (size_t i = 0; i < other.size(); ++i) {
    Size& size = shape[shape.size() - other.size() + i];
    if (other[i] == 1 || other[i] == size) continue;
    ensure(size == 1 || !size.is_static() || !other[i].is_static(), "sizes ", size, " and ",
           other[i], " do not broadcast");
    if (size == 1) size = other[i];
  }
}

// The shape of operands that need no broadcast, as most do, or null.
const Shape* common_shape(ArrayRef<Value> operands) {
  const Shape* shape = &operands[0].shape();
  for (const Value& operand : operands) {
    if (operand->prim == Prim::Broadcast || is_constant_one(operand)) return nullptr;
    if (shape->empty()) shape = &operand.shape();
    if (operand.rank() > 0 && shape != &operand.shape() && *shape != operand.shape())
      return nullptr;
  }
  return shape;
}

Value pointwise(Prim prim, DType dtype, ArrayRef<Value> operands) {
  if (const Shape* common = common_shape(operands))
    return make_node(prim, dtype, *common, operands);
  Shape shape = operands[0].shape();
  for (const Value& operand : operands.drop_front()) broadcast_into(shape, operand.shape());
  SmallVector<Value, 3> fitted;
  bool all_scalar = true;
  for (const Value& operand : operands) {
    const Value& plain = without_splat(operand);
    all_scalar &= plain.rank() == 0;
    fitted.push_back(plain.rank() == 0 ? plain : broadcast_to(plain, shape));
  }
  if ((prim == Prim::Mul || prim == Prim::Div) && is_constant_one(fitted[1])) {
    return broadcast_to(fitted[0], shape);
  }
  if (prim == Prim::Mul && is_constant_one(fitted[0])) return broadcast_to(fitted[1], shape);
  if (all_scalar) return broadcast_to(make_node(prim, dtype, {}, fitted), shape);
  return make_node(prim, dtype, shape, fitted);
}

Value sorting_node(const Value& x, const Size& kept, ArgSortAttrs attrs) {
  Shape shape = x.shape();
  shape.back() = kept;
  return make_node(Prim::ArgSort, DType::I64, shape, {cast(x, arithmetic_type(x.dtype()))}, attrs);
}

}  // namespace

Value with_factors_of(DType dtype, Value routine) {
  if (is_narrow_float(dtype)) routine->numerics.factor_dtype = dtype;
  return routine;
}

void take_numerics_from(Numerics (*source)()) { numerics_source = source; }

Value make_node(Prim prim, DType dtype, ArrayRef<Size> shape, ArrayRef<Value> operands, Attrs attrs,
                ArrayRef<Size> sizes) {
  auto node = std::allocate_shared<Node>(RecyclingAllocator<Node>(), prim, dtype, shape);
  node->operands.assign(operands.begin(), operands.end());
  node->attrs = std::move(attrs);
  if (depends_on_numerics(prim) && numerics_source) node->numerics = numerics_source();
  node->sizes.assign(sizes.begin(), sizes.end());
  node->has_symbols = any_symbolic(shape) || any_symbolic(sizes);
  for (const Value& operand : operands) {
    node->has_symbols |= operand->has_symbols && any_symbolic(operand.shape());
    node->newest_check = std::max(node->newest_check, operand->newest_check);
  }
  for_each_symbol(*node, [&](const std::shared_ptr<Symbol>& symbol) {
    const auto& newest =
        symbol->assertions.empty() ? symbol->definition : symbol->assertions.back();
    node->newest_check = std::max(node->newest_check, newest->newest_check);
  });
  if (prim == Prim::Check) node->newest_check = node->sequence;
  return Value(Claim<Node>(std::move(node)));
}

SmallVector<Value> make_results(Prim prim, DType dtype, ArrayRef<Value> operands, Attrs attrs) {
  const Value all = make_node(prim, dtype, {}, operands, std::move(attrs));
  SmallVector<Value> results;
  for (int index = 0; index < info(prim).results; ++index) {
    const Shape& shape = operands[operand_shaped_like_result(prim, index)].shape();
    results.push_back(make_node(Prim::Result, dtype, shape, {all}, ResultAttrs{index}));
  }
  return results;
}

Value input(DType dtype, ArrayRef<Size> shape, BufferRef buffer) {
  Value result = make_node(Prim::Input, dtype, shape, {});
  result->settle(std::move(buffer));
  return result;
}

Value parameter(Bits bits, DType dtype) { return scalar(Prim::Parameter, bits, dtype); }

Value constant_bits(Bits bits, DType dtype) { return scalar(Prim::Constant, bits, dtype); }

Value size_value(const Size& size) {
  return make_node(Prim::SizeValue, DType::I64, {}, {}, {}, {size});
}

Value iota(const Size& length) { return make_node(Prim::Iota, DType::I64, {length}, {}); }

Value elementwise(Prim prim, ArrayRef<Value> operands) {
  const DType dtype = operands.back().dtype();
  const Value& first = operands[prim == Prim::Select ? 1 : 0];
  ensure(first.dtype() == dtype, info(prim).name, " of ", name_of(first.dtype()), " and ",
         name_of(dtype));
  return pointwise(prim, info(prim).category == Category::Comparison ? DType::Bool : dtype,
                   operands);
}

Value cast(const Value& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  const Value& plain = without_splat(x);
  if (plain->prim != Prim::Constant && plain->prim != Prim::Parameter) {
    return pointwise(Prim::Cast, dtype, {x});
  }
  if (const auto formula = formula_of(*plain.get())) {
    Formulas& formulas = *Formulas::active();
    const int converted = formulas.converted(*formula, x.dtype(), dtype);
    return broadcast_to(given_parameter(formulas, converted, dtype), x.shape());
  }
  const Bits bits = is_float(x.dtype()) ? to_bits(bits_to_double(plain->bits, x.dtype()), dtype)
                                        : to_bits(bits_to_integer(plain->bits, x.dtype()), dtype);
  return broadcast_to(scalar(plain->prim, bits, dtype), x.shape());
}

Value bitcast(const Value& x, DType dtype) {
  return x.dtype() == dtype ? x : pointwise(Prim::Bitcast, dtype, {x});
}

Value gather(const Value& source, ArrayRef<int> follows, ArrayRef<Value> indices,
             ArrayRef<Size> shape) {
  SmallVector<Value> operands{source};
  for (const Value& index : indices) operands.push_back(broadcast_to(index, shape));
  return make_node(Prim::Gather, source.dtype(), shape, operands, GatherAttrs{follows});
}

Value scatter(const Value& base, const Value& update, ArrayRef<int> follows,
              ArrayRef<Value> indices, Combiner combiner, bool unique) {
  SmallVector<Value> operands{base, update};
  for (const Value& index : indices) operands.push_back(broadcast_to(index, update.shape()));
  return make_node(Prim::Scatter, base.dtype(), base.shape(), operands,
                   ScatterAttrs{follows, combiner, unique});
}

Value concat(ArrayRef<Value> parts, int dim) {
  if (parts.size() == 1) return parts[0];
  Shape shape = parts[0].shape();
  for (const Value& part : parts.drop_front()) shape[dim] = shape[dim] + part.size(dim);
  return make_node(Prim::Concat, parts[0].dtype(), shape, parts, DimAttrs{dim});
}

Value update_slice(const Value& base, const Value& update, int dim, const Size& start, int stride) {
  if (start == 0 && stride == 1 && update.size(dim) == base.size(dim)) return update;
  return make_node(Prim::UpdateSlice, base.dtype(), base.shape(), {base, update},
                   SliceAttrs{dim, stride}, {start});
}

Value reduce(const Value& x, Combiner combiner, ArrayRef<int> dims) {
  if (dims.empty()) return x;
  Dims ascending;
  Shape shape;
  for (int dim = 0; dim < x.rank(); ++dim) {
    if (llvm::is_contained(dims, dim)) {
      ascending.push_back(dim);
    } else {
      shape.push_back(x.size(dim));
    }
  }
  return make_node(Prim::Reduce, x.dtype(), shape, {x}, ReduceAttrs{combiner, ascending});
}

Value scan(const Value& x, Combiner combiner, int dim) {
  return make_node(Prim::Scan, x.dtype(), x.shape(), {x}, ReduceAttrs{combiner, dim});
}

Value arg_sort(const Value& x, bool descending, const Size& kept) {
  return sorting_node(x, kept, {.is_descending = descending});
}

Value arg_select(const Value& x, const Size& place) {
  return slice(sorting_node(x, place, {.only_last = true}), x.rank() - 1, place - 1, 1);
}

Value matmul(const Value& a, const Value& b) {
  Shape shape = a.shape();
  shape.back() = b.shape().back();
  return make_node(Prim::MatMul, a.dtype(), shape, {a, b});
}

Size new_symbol(const Value& definition, Range range) {
  static int64_t symbols = 0;
  return Size(std::make_shared<Symbol>(Symbol{.id = symbols++,
                                              .declared = range,
                                              .range = range,
                                              .bound = range.high,
                                              .definition = definition}));
}

}  // namespace bellows
