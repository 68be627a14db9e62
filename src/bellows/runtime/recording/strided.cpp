#include "bellows/runtime/recording/strided.h"

#include <algorithm>
#include <utility>

#include "bellows/ir/graph/expression.h"
#include "bellows/runtime/recording/dynamic_sizes.h"

namespace bellows {
namespace {

// A slice's step is structure. A long one, such as a diagonal's, changes with the tensor's size.
constexpr int64_t kMaxSliceStep = 16;
// From these sizes on, a write finds its elements one by one rather than copy what is around them.
constexpr int64_t kLargeSlab = 1 << 18;
constexpr int64_t kUpdatesPerSlab = 16;

// A reshape, or a slice if `dim` is set.
struct Cut {
  Shape shape;
  int dim = -1;
  Size start;
  Size length;
  int step = 1;
};

// A dimension of the view, measured in elements of the base's dimension that it lies in.
struct Axis {
  int dim;
  Size size;
  Size step;
};

// Cuts that leave the view's dimensions `dims`, in that order, among dimensions of size 1.
struct Decoded {
  SmallVector<Cut> cuts;
  Dims dims;
};

bool fits(const Size& start, ArrayRef<Axis> axes, const Size& length) {
  Size end = start + 1;
  for (const Axis& axis : axes) end = end + (axis.size - 1) * axis.step;
  return surely(is_at_most(0, start)) && surely(is_at_most(end, length));
}

// Cuts `axes`, outermost first, out of dimension `dim` of `shape`, and moves `dim` past them.
bool cut_out(ArrayRef<Axis> axes, Size start, Shape& shape, int& dim, Decoded& decoded) {
  for (; !axes.empty(); axes = axes.drop_front()) {
    const auto& [view_dim, size, step] = axes.front();
    decoded.dims.push_back(view_dim);
    if (axes.size() == 1 && step.is_static() && step.constant() <= kMaxSliceStep) {
      decoded.cuts.push_back({{}, dim, start, size, static_cast<int>(step.constant())});
      shape[dim++] = size;
      return true;
    }
    Size begin = partial_quotient(start, step) * step;
    if (!fits(start - begin, axes.drop_front(), step)) begin = start;
    if (!fits(start - begin, axes.drop_front(), step) ||
        !fits(begin, {{0, size * step, 1}}, shape[dim])) {
      return false;
    }
    decoded.cuts.push_back({{}, dim, begin, size * step});
    shape[dim] = size;
    shape.insert(shape.begin() + ++dim, step);
    decoded.cuts.push_back({shape});
    start = start - begin;
  }
  decoded.cuts.push_back({{}, dim, start, 1});
  shape[dim++] = 1;
  return true;
}

// The dimension of the base that the view overruns, or -1 if each of its own lies within one.
int assign_axes(ArrayRef<Size> shape, const Geometry& view, SmallVector<SmallVector<Axis>>& axes,
                Shape& starts) {
  const Shape strides = dense_strides(shape);
  const int rank = count_of(shape);
  axes.assign(rank, {});
  starts.assign(rank, 0);
  const auto takes_room = [&](int dim) { return shape[dim] != 1 || dim == rank - 1; };
  for (int view_dim = 0; view_dim < view.rank(); ++view_dim) {
    if (view.sizes[view_dim] == 1 || view.strides[view_dim] == 0) continue;
    for (int dim = 0; dim < rank; ++dim) {
      const auto step =
          takes_room(dim) ? exact_quotient(view.strides[view_dim], strides[dim]) : std::nullopt;
      if (!step) continue;
      axes[dim].push_back({view_dim, view.sizes[view_dim], *step});
      break;
    }
  }
  Size rest = view.offset;
  for (int dim = 0; dim < rank; ++dim) {
    if (takes_room(dim)) starts[dim] = partial_quotient(rest, strides[dim]);
    rest = rest - starts[dim] * strides[dim];
    std::ranges::stable_sort(axes[dim], std::greater(),
                             [](const Axis& axis) { return typical_value(axis.step); });
  }
  for (int dim = rank - 1; dim >= 0; --dim) {
    if (!fits(starts[dim], axes[dim], shape[dim])) return dim;
  }
  return -1;
}

std::optional<Decoded> decode(Shape shape, const Geometry& view) {
  if (shape.empty()) shape.push_back(1);
  SmallVector<SmallVector<Axis>> axes;
  Shape starts;
  for (int overrun = 0; (overrun = assign_axes(shape, view, axes, starts)) >= 0;) {
    if (overrun == 0) return std::nullopt;
    shape[overrun - 1] = shape[overrun - 1] * shape[overrun];
    shape.erase(shape.begin() + overrun);
  }
  Decoded decoded{{{shape}}};
  int dim = 0;
  for (size_t region = 0; region < axes.size(); ++region) {
    if (!cut_out(axes[region], starts[region], shape, dim, decoded)) return std::nullopt;
  }
  return decoded;
}

// A view taken after a size was computed has numbers where its base still has symbols.
std::optional<Decoded> decode_either_way(const Value& base, const Geometry& view) {
  auto decoded = decode(base.shape(), view);
  if (decoded || (!base->has_symbols && view.is_static())) return decoded;
  Shape shape;
  for (const Size& size : base.shape()) shape.push_back(with_known_values(size));
  return decode(shape, with_known_values(view));
}

Value apply(const Cut& cut, const Value& x) {
  return cut.dim < 0 ? reshape(x, cut.shape) : slice(x, cut.dim, cut.start, cut.length, cut.step);
}

Shape sizes_at(const Geometry& view, ArrayRef<int> dims) {
  Shape shape;
  for (const int dim : dims) shape.push_back(view.sizes[dim]);
  return shape;
}

// The permutation that sorts distinct dimensions.
Dims sorting(ArrayRef<int> dims) {
  Dims order = dims_between(0, count_of(dims));
  std::ranges::sort(order, {}, [&](int position) { return dims[position]; });
  return order;
}

Dims sorted(Dims dims) {
  std::ranges::sort(dims);
  return dims;
}

Value flat_positions(const Value& base, const Geometry& view) {
  expect(is_at_most(reach_of(view), base.numel()), ErrorKind::Runtime,
         "a view reaches element {} of a storage that has {}", {reach_of(view), base.numel()});
  Value positions = size_value(view.offset);
  for (int dim = 0; dim < view.rank(); ++dim) {
    positions = positions + coordinate(view.sizes, dim) * size_value(view.strides[dim]);
  }
  return positions;
}

// A write through several slices rebuilds all but the last, as `cache[0, t] = x` would `cache[0]`.
bool copies_large_slab(ArrayRef<Value> parts, const Value& update) {
  const auto is_slice = [&](const Value& part) {
    return part->prim == Prim::Slice && part.get() != parts.front().get();
  };
  const auto* slab = std::ranges::find_if(parts, is_slice);
  if (slab == parts.end() || (*slab)->has_symbols || update->has_symbols) return false;
  const int64_t elements = slab->numel().constant();
  return elements >= kLargeSlab && elements >= kUpdatesPerSlab * update.numel().constant();
}

// Most views are a box within their base, perhaps transposed, and only its first size is symbolic.
// Plain integers find those many times faster than `decode` does. Null for any other view.
Value read_box(const Value& base, const Geometry& view) {
  const auto is_ambiguous = [](const Size& size) { return size == 0 || size == 1; };
  if (!view.offset.is_static() || view.rank() > base.rank()) return {};
  SmallVector<int64_t, 6> strides(base.rank());
  int64_t stride = 1;
  for (int dim = base.rank() - 1; dim >= 0; --dim) {
    if (is_ambiguous(base.size(dim)) || (dim > 0 && !base.size(dim).is_static())) return {};
    strides[dim] = std::exchange(stride, stride * base.size(dim).constant());
  }
  Value part = base;
  Dims dims;
  int64_t rest = view.offset.constant();
  for (int dim = 0; dim < base.rank(); ++dim) {
    const int64_t start = rest / strides[dim];
    rest %= strides[dim];
    const auto own =
        static_cast<int>(llvm::find(view.strides, strides[dim]) - view.strides.begin());
    if (own < view.rank() && is_ambiguous(view.sizes[own])) return {};
    if (own < view.rank()) dims.push_back(own);
    const Size length = own < view.rank() ? view.sizes[own] : 1;
    if (start == 0 && length == base.size(dim)) continue;
    if (!length.is_static() || !base.size(dim).is_static() ||
        start + length.constant() > base.size(dim).constant()) {
      return {};
    }
    part = slice(part, dim, start, length);
  }
  if (count_of(dims) < view.rank() || rest != 0) return {};
  return permute(view.rank() == base.rank() ? part : reshape(part, sizes_at(view, dims)),
                 sorting(dims));
}

}  // namespace

std::optional<Dims> whole_order(const Geometry& view, const Size& storage_elements) {
  if (!surely_equal(view.numel(), storage_elements) || !surely_equal(view.offset, 0))
    return std::nullopt;
  if (view.rank() <= 1 ? view.rank() == 0 || view.strides[0] == 1
                       : view.strides == dense_strides(view.sizes)) {
    return Dims();
  }
  return dense_order(view);
}

Value read_strided(const Value& base, const Geometry& view) {
  if (Value box = read_box(base, view)) return box;
  // A symbolic view is not whole merely because its count turned out to be 0 or 1.
  const bool may_be_whole = view.is_static() || view.numel() == base.numel();
  if (const auto order = may_be_whole ? whole_order(view, base.numel()) : std::nullopt) {
    if (order->empty()) return reshape(base, view.sizes);
    return permute(reshape(base, sizes_at(view, *order)), sorting(*order));
  }
  if (view.numel() == 0) return zeros(view.sizes, base.dtype());
  const auto decoded = decode_either_way(base, view);
  if (!decoded) return gather(flatten(base), {-1}, {flat_positions(base, view)}, view.sizes);
  Value part = base;
  for (const Cut& cut : decoded->cuts) part = apply(cut, part);
  part = permute(reshape(part, sizes_at(view, decoded->dims)), sorting(decoded->dims));
  // Dimensions of size 1 come back by a reshape, which folds with the ones around it.
  Dims kept = decoded->dims;
  for (int dim = 0; dim < view.rank(); ++dim) {
    if (view.sizes[dim] == 1) kept.push_back(dim);
  }
  kept = sorted(kept);
  return broadcast_in_dims(reshape(part, sizes_at(view, kept)), view.sizes, kept);
}

Value as_whole_base(const Geometry& view, const Size& storage_elements, const Value& update) {
  const auto order = whole_order(view, storage_elements);
  return order ? permute(update, *order) : Value();
}

Value write_strided(const Value& base, const Geometry& view, const Value& update) {
  if (view.numel() == 0) return base;
  const auto scattered = [&](bool is_unique) {
    return scatter(flatten(base), update, {-1}, {flat_positions(base, view)}, Combiner::Replace,
                   is_unique);
  };
  const auto decoded = decode_either_way(base, view);
  if (!decoded) return scattered(false);
  SmallVector<Value> parts{base};
  for (const Cut& cut : decoded->cuts) parts.push_back(apply(cut, parts.back()));
  if (copies_large_slab(parts, update)) return reshape(scattered(true), base.shape());
  Value result = permute(reshape(update, sizes_at(view, sorted(decoded->dims))),
                         sorting(sorting(decoded->dims)));
  for (const Cut& cut : llvm::reverse(decoded->cuts)) {
    result = reshape(result, parts.pop_back_val().shape());
    if (cut.dim >= 0) result = update_slice(parts.back(), result, cut.dim, cut.start, cut.step);
  }
  return reshape(result, base.shape());
}

}  // namespace bellows
