#include "bellows/runtime/recording/short_sizes.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "bellows/ir/graph/builder.h"
#include "bellows/ir/graph/given.h"
#include "bellows/ir/size/polynomial.h"
#include "bellows/runtime/buffer.h"
#include "bellows/support/lru_cache.h"

namespace bellows {
namespace {

// Leaves room for a slice or two of the joined tensor.
constexpr int kMaxCarriedWeight = 12;
constexpr size_t kRememberedNames = 256;

bool is_long(const Size& size) { return weight_of(size) > kMaxWeight; }

Value computed_scalar(int64_t value) {
  Memory memory = allocate(sizeof(value));
  std::memcpy(memory.get(), &value, sizeof(value));
  return input(DType::I64, {}, make_buffer(std::move(memory)));
}

// Features and their labels are carried side by side, and must stay provably equal in length.
Size symbol_for(const Size& size, Range range) {
  // By its text, since the expression itself would keep its graph alive.
  static auto* names = new LruCache<std::string, std::weak_ptr<Symbol>>(kRememberedNames);
  // A name from outside a trace would fix the given numbers at their values.
  Formulas* formulas = Formulas::active();
  const bool has_given = formulas && formulas->has_given(size);
  std::string key = has_given ? text(size, " in trace ", formulas->id()) : text(size);
  std::weak_ptr<Symbol>* name = names->find(key);
  if (!name) name = &names->insert(std::move(key), {});
  if (auto symbol = name->lock(); symbol && !symbol->definition->error) return Size(symbol);

  if (formulas && formulas->is_given(size)) {
    const Size given = given_size(*formulas, formulas->of(size), range);
    for_each_symbol(given, [&](const std::shared_ptr<Symbol>& symbol) { *name = symbol; });
    return given;
  }
  const auto known = size.known();
  const Size result = new_symbol(known ? computed_scalar(*known) : size_value(size), range);
  for_each_symbol(result, [&](const std::shared_ptr<Symbol>& symbol) {
    set_bound(*symbol, size);
    *name = symbol;
  });
  return result;
}

// A common factor stays in sight, since an offset must divide by its strides.
Size named(const Size& size) {
  int64_t factor = size.constant();
  for (const Term& term : size.polynomial()->terms) factor = std::gcd(factor, term.coefficient);
  const Size rest = floor_div(size, factor);
  if (weight_of(rest) <= 1) return size;
  // A failed assertion may have narrowed the range, and a computed symbol waits for none.
  const auto known = rest.known();
  const Range range = rest.range();
  if (known && (*known < range.low || *known > range.high)) return *known * factor;
  return symbol_for(rest, range) * factor;
}

// Computed symbols become slots of the side table, so this leaves the program as it is.
Size with_computed_parts_named(const Size& size) {
  if (size.is_static()) return size;
  Size computed = 0;
  Size pending = size.constant();
  for (const Term& term : size.polynomial()->terms) {
    if (term.known()) {
      computed = computed + size_of(term);
      continue;
    }
    Size shorter = term.coefficient;
    for (const AtomPtr& atom : term.factors) {
      shorter = shorter * (atom->symbol ? size_of(atom)
                                        : apply(atom->kind, with_computed_parts_named(atom->left),
                                                with_computed_parts_named(atom->right)));
    }
    pending = pending + shorter;
  }
  return computed.is_static() ? pending + computed : pending + named(computed);
}

Size as_carried(const Size& length) {
  const int weight = weight_of(length);
  if (weight <= 1) return length;
  // A range that grew with each step would sooner or later change how a slice is simplified.
  if (length.known() >= 0) return symbol_for(length, {0, kUnbounded});
  return weight > kMaxCarriedWeight ? named(length) : length;
}

Value renamed(const Value& value, ArrayRef<Size> shape) {
  ReshapeAttrs unchanged;
  unchanged.groups.assign(shape.size(), {1, 1});
  return make_node(Prim::Reshape, value.dtype(), shape, {value}, unchanged);
}

}  // namespace

Size kept_short(const Size& size) {
  const int weight = weight_of(size);
  if (weight <= kMaxCarriedWeight) return size;
  // A symbol cancels against what it stands for, as in `cat([queue, rows])[len(queue):]`.
  const auto spelled = with_long_forms(size);
  if (spelled && weight_of(*spelled) < weight) return kept_short(*spelled);
  if (weight <= kMaxWeight) return size;
  if (size.known()) return named(size);
  const Size shorter = with_computed_parts_named(size);
  return weight_of(shorter) <= kMaxWeight / 2 ? shorter : named(size);
}

Value with_short_shape(const Value& value) {
  if (!value->has_symbols || std::ranges::none_of(value.shape(), is_long)) return value;
  Shape shape;
  for (const Size& size : value.shape()) shape.push_back(kept_short(size));
  return renamed(value, shape);
}

Value with_carried_length(const Value& value, int dim) {
  if (value.size(dim).is_static()) return value;
  Shape shape = value.shape();
  shape[dim] = as_carried(shape[dim]);
  return shape[dim] == value.size(dim) ? value : renamed(value, shape);
}

void set_bound(Symbol& symbol, const Size& most) {
  if (Formulas* formulas = Formulas::active()) {
    symbol.limit = formulas->limit_of(most).value_or(symbol.declared.high);
    symbol.bound = static_cast<int64_t>(formulas->value(formulas->of(*symbol.limit)));
    return;
  }
  bool has_value = false;
  for_each_symbol(most, [&](const auto& other) { has_value |= other->value().has_value(); });
  symbol.bound = tight_bound(has_value ? with_known_values(most) : most);
}

}  // namespace bellows
