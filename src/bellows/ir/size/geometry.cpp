#include "bellows/ir/size/geometry.h"

#include <algorithm>

#include "bellows/ir/size/polynomial.h"

namespace bellows {
namespace {

// PyTorch steps over an empty dimension as over one of size 1.
Size at_least_one(const Size& size) { return size == 0 ? Size(1) : size; }

std::optional<Dims> dense_order_by(const Geometry& geometry,
                                   bool (*equal)(const Size&, const Size&)) {
  const auto& [sizes, strides, offset] = geometry;
  const int rank = geometry.rank();
  Dims order;
  Size stride = 1;
  while (true) {
    int next = -1;
    for (int dim = rank - 1; dim >= 0; --dim) {
      if (llvm::is_contained(order, dim) || !equal(strides[dim], stride)) continue;
      // Of two dimensions with one stride, the one that takes no room is the inner.
      if (next < 0 || (at_least_one(sizes[dim]) == 1 && at_least_one(sizes[next]) != 1)) next = dim;
    }
    if (next < 0) break;
    order.insert(order.begin(), next);
    stride = stride * at_least_one(sizes[next]);
  }
  for (int dim = 0; dim < rank; ++dim) {
    if (llvm::is_contained(order, dim)) continue;
    if (!equal(sizes[dim], 1)) return std::nullopt;
    order.insert(dim == 0 ? order.begin() : std::ranges::find(order, dim - 1) + 1, dim);
  }
  return order;
}

}  // namespace

bool Geometry::is_static() const {
  return offset.is_static() && std::ranges::all_of(sizes, &Size::is_static) &&
         std::ranges::all_of(strides, &Size::is_static);
}

Shape dense_strides(ArrayRef<Size> sizes, ArrayRef<int> order) {
  Shape strides(sizes.size());
  Size stride = 1;
  for (int i = count_of(sizes) - 1; i >= 0; --i) {
    const int dim = order.empty() ? i : order[i];
    strides[dim] = stride;
    if (i > 0) stride = stride * at_least_one(sizes[dim]);
  }
  return strides;
}

// Values are the second resort, or a computed count of 1 would change the order.
std::optional<Dims> dense_order(const Geometry& geometry) {
  auto order = dense_order_by(geometry, [](const Size& a, const Size& b) { return a == b; });
  return order || geometry.is_static() ? order : dense_order_by(geometry, surely_equal);
}

Size is_dense_in(const Geometry& geometry, ArrayRef<int> order) {
  Size fits = 1;
  Size stride = 1;
  for (const int dim : llvm::reverse(order)) {
    if (!surely_equal(geometry.strides[dim], stride)) {
      fits = both(
          fits, either(is_equal(geometry.sizes[dim], 1), is_equal(geometry.strides[dim], stride)));
    }
    stride = stride * geometry.sizes[dim];
  }
  return fits == 1 ? fits : either(fits, is_equal(stride, 0));
}

Size reach_of(const Geometry& geometry) {
  Size end = geometry.offset + 1;
  for (int dim = 0; dim < geometry.rank(); ++dim) {
    end = end + (geometry.sizes[dim] - 1) * geometry.strides[dim];
  }
  return end * is_less(0, geometry.numel());
}

Geometry with_known_values(const Geometry& geometry) {
  Geometry result{{}, {}, with_known_values(geometry.offset)};
  for (const Size& size : geometry.sizes) result.sizes.push_back(with_known_values(size));
  for (const Size& stride : geometry.strides) result.strides.push_back(with_known_values(stride));
  return result;
}

int64_t typical_value(const Size& size) {
  static constexpr int64_t kTypicalCount = 1021;
  if (size.is_static()) return size.constant();
  return substitute(size,
                    [](const AtomPtr& atom) -> std::optional<Size> {
                      return atom->kind == AtomKind::Symbol ? std::optional<Size>(kTypicalCount)
                                                            : std::nullopt;
                    })
      .constant();
}

}  // namespace bellows
