#include "bellows/torch/lowering/view_rules.h"

#include <algorithm>
#include <map>

#include "bellows/runtime/recording/short_sizes.h"
#include "bellows/torch/lowering/rules.h"

namespace bellows {
namespace {

using Views = SmallVector<Geometry, 1>;

// The open ends of slices arrive as huge numbers, which would overflow in arithmetic.
constexpr int64_t kFar = int64_t{1} << 60;

void erase_dim(Geometry& geometry, int dim) {
  geometry.sizes.erase(geometry.sizes.begin() + dim);
  geometry.strides.erase(geometry.strides.begin() + dim);
}

int dim_argument(const Geometry& self, const Call& call, int position) {
  require(self.rank() > 0);
  return wrap_dim(call.get<int64_t>(position), self.rank());
}

void require_not_negative(const Size& size) {
  require_size(is_at_most(0, size), ErrorKind::Runtime, "a size is negative: {}", {size});
}

// Each run of dimensions with no gaps between them must be parted among whole new dimensions.
Shape reshaped_strides(const Geometry& self, ArrayRef<Size> shape) {
  if (surely(is_dense_in(self, dims_between(0, self.rank())))) return dense_strides(shape);
  Shape strides(shape.size());
  int next = count_of(shape) - 1;
  for (int dim = self.rank() - 1; dim >= 0;) {
    const Size unit = self.strides[dim];
    Size run = self.sizes[dim--];
    while (dim >= 0 && (self.sizes[dim] == 1 || surely_equal(self.strides[dim], run * unit)))
      run = run * self.sizes[dim--];
    Size covered = 1;
    for (; next >= 0 && (covered != run || shape[next] == 1); --next) {
      strides[next] = covered * unit;
      covered = covered * shape[next];
    }
    require(surely_equal(covered, run));
  }
  require(next < 0);
  return strides;
}

Views view(const Geometry& self, const Call& call) {
  const Shape shape = inferred_shape(call.get<Shape>(1), self.numel());
  return {{shape, reshaped_strides(self, shape), self.offset}};
}

Views reshape_alias(const Geometry& self, const Call& call) {
  Geometry result{call.get<Shape>(1), call.get<Shape>(2), self.offset};
  // PyTorch's strides have max(n, 1) for each count, which would hide that the tensor is dense.
  if (surely(is_dense_in(self, dims_between(0, self.rank()))))
    result.strides = dense_strides(result.sizes);
  return {result};
}

Views as_strided(const Geometry& self, const Call& call) {
  Geometry result{call.get<Shape>(1), call.get<Shape>(2),
                  call.get<std::optional<Size>>(3).value_or(self.offset)};
  require(result.sizes.size() == result.strides.size());
  std::ranges::for_each(result.sizes, require_not_negative);
  std::ranges::for_each(result.strides, require_not_negative);
  require_not_negative(result.offset);
  return {result};
}

Views alias(const Geometry& self, const Call& /*call*/) { return {self}; }

Views expand(const Geometry& self, const Call& call) {
  const auto wanted = call.get<Shape>(1);
  const int added = count_of(wanted) - self.rank();
  require(added >= 0);
  Geometry result{wanted, Shape(wanted.size()), self.offset};
  for (int dim = count_of(wanted) - 1; dim >= 0; --dim) {
    const bool is_new = dim < added;
    const Size size = is_new ? Size(1) : self.sizes[dim - added];
    if (wanted[dim] == -1 && !is_new) result.sizes[dim] = size;
    require_not_negative(result.sizes[dim]);
    if (size != result.sizes[dim] &&
        (size == 1 || (!surely_equal(size, wanted[dim]) && force_condition(is_equal(size, 1)))))
      continue;
    require_equal(size, result.sizes[dim]);
    const bool is_last = dim + 1 == result.rank();
    result.strides[dim] = !is_new   ? self.strides[dim - added]
                          : is_last ? 0
                                    : result.sizes[dim + 1] * result.strides[dim + 1];
  }
  return {result};
}

Views permute(const Geometry& self, const Call& call) {
  Geometry result{{}, {}, self.offset};
  Dims seen;
  for (const int64_t given : call.get<Ints>(1)) {
    const int dim = wrap_dim(given, self.rank());
    require(self.rank() > 0 && !llvm::is_contained(seen, dim));
    seen.push_back(dim);
    result.sizes.push_back(self.sizes[dim]);
    result.strides.push_back(self.strides[dim]);
  }
  require(result.rank() == self.rank());
  return {result};
}

Geometry swapped(Geometry geometry, int first, int second) {
  std::swap(geometry.sizes[first], geometry.sizes[second]);
  std::swap(geometry.strides[first], geometry.strides[second]);
  return geometry;
}

Views transpose(const Geometry& self, const Call& call) {
  return {swapped(self, dim_argument(self, call, 1), dim_argument(self, call, 2))};
}

Views matrix_transpose(const Geometry& self, const Call& /*call*/) {
  require(self.rank() <= 2);
  return {self.rank() == 2 ? swapped(self, 0, 1) : self};
}

Geometry narrowed(Geometry geometry, int dim, const Size& start, const Size& length) {
  geometry.offset = kept_short(geometry.offset + start * geometry.strides[dim]);
  geometry.sizes[dim] = kept_short(length);
  return geometry;
}

Size from_either_end(const Size& index, const Size& size) {
  return index + is_less(index, 0) * size;
}

Views slice(const Geometry& self, const Call& call) {
  const int dim = dim_argument(self, call, 1);
  const auto step = call.get<int64_t>(4);
  require(step > 0 && step < kFar);
  const SliceSpan span = slice_span(self.sizes[dim], call.get<std::optional<Size>>(2).value_or(0),
                                    call.get<std::optional<Size>>(3).value_or(kUnbounded), step);
  Geometry result = narrowed(self, dim, span.start, span.length);
  result.strides[dim] = result.strides[dim] * step;
  return {result};
}

Geometry selected(const Geometry& self, int dim, const Size& index) {
  Geometry result = narrowed(self, dim, index, 1);
  erase_dim(result, dim);
  return result;
}

Views select(const Geometry& self, const Call& call) {
  const int dim = dim_argument(self, call, 1);
  const auto given = call.get<Size>(2);
  const Size index = from_either_end(given, self.sizes[dim]);
  require_size(both(is_at_most(0, index), is_less(index, self.sizes[dim])), ErrorKind::Index,
               "index {} is out of bounds for a dimension with size {}", {given, self.sizes[dim]});
  return {selected(self, dim, index)};
}

Views unbind(const Geometry& self, const Call& call) {
  const int dim = dim_argument(self, call, 1);
  Views views;
  for (int64_t i = 0, count = force(self.sizes[dim]); i < count; ++i)
    views.push_back(selected(self, dim, i));
  return views;
}

Views split(const Geometry& self, const Call& call) {
  const int dim = dim_argument(self, call, 2);
  const auto length = call.get<Size>(1);
  require(force_condition(is_less(0, length)));
  const Size& size = self.sizes[dim];
  const int64_t count = force(max(floor_div(size + length - 1, length), 1));
  Views views;
  for (int64_t i = 0; i < count; ++i) {
    views.push_back(narrowed(self, dim, length * i, i + 1 < count ? length : size - length * i));
  }
  return views;
}

Views split_with_sizes(const Geometry& self, const Call& call) {
  const int dim = dim_argument(self, call, 2);
  Views views;
  Size start = 0;
  for (const Size& length : call.get<Shape>(1)) {
    require_not_negative(length);
    views.push_back(narrowed(self, dim, start, length));
    start = start + length;
  }
  require_equal(start, self.sizes[dim]);
  return views;
}

Geometry squeezed(Geometry geometry, ArrayRef<int> dims) {
  for (int dim = geometry.rank() - 1; dim >= 0; --dim) {
    if (llvm::is_contained(dims, dim) && force_condition(is_equal(geometry.sizes[dim], 1)))
      erase_dim(geometry, dim);
  }
  return geometry;
}

Views squeeze_all(const Geometry& self, const Call& /*call*/) {
  return {squeezed(self, dims_between(0, self.rank()))};
}

Views squeeze_one(const Geometry& self, const Call& call) {
  return {squeezed(self, {wrap_dim(call.get<int64_t>(1), self.rank())})};
}

Views squeeze_some(const Geometry& self, const Call& call) {
  Dims dims;
  for (const int64_t dim : call.get<Ints>(1)) {
    require(!llvm::is_contained(dims, wrap_dim(dim, self.rank())));
    dims.push_back(wrap_dim(dim, self.rank()));
  }
  return {squeezed(self, dims)};
}

Views unsqueeze(const Geometry& self, const Call& call) {
  const int dim = wrap_dim(call.get<int64_t>(1), self.rank() + 1);
  Geometry result = self;
  result.sizes.insert(result.sizes.begin() + dim, 1);
  result.strides.insert(result.strides.begin() + dim,
                        dim == self.rank() ? 1 : self.sizes[dim] * self.strides[dim]);
  return {result};
}

Views diagonal(const Geometry& self, const Call& call) {
  const auto shift = call.get<int64_t>(1);
  const int row = dim_argument(self, call, 2);
  const int column = dim_argument(self, call, 3);
  require(row != column);
  const int64_t down = std::max<int64_t>(-shift, 0);
  const int64_t right = std::max<int64_t>(shift, 0);
  const Size length = max(min(self.sizes[row] - down, self.sizes[column] - right), 0);
  Geometry result = self;
  result.offset =
      self.offset + is_less(0, length) * (self.strides[row] * down + self.strides[column] * right);
  erase_dim(result, std::max(row, column));
  erase_dim(result, std::min(row, column));
  result.sizes.push_back(length);
  result.strides.push_back(self.strides[row] + self.strides[column]);
  return {result};
}

Views unfold(const Geometry& self, const Call& call) {
  const int dim = dim_argument(self, call, 1);
  const auto window = call.get<int64_t>(2);
  const auto step = call.get<int64_t>(3);
  require(window >= 0 && step > 0);
  require_size(is_at_most(window, self.sizes[dim]), ErrorKind::Runtime,
               "maximum size for tensor at the dimension is {} but size is {}",
               {self.sizes[dim], window});
  Geometry result = self;
  result.sizes[dim] = floor_div(self.sizes[dim] - window, step) + 1;
  result.strides[dim] = self.strides[dim] * step;
  result.sizes.push_back(window);
  result.strides.push_back(self.strides[dim]);
  return {result};
}

}  // namespace

SliceSpan slice_span(const Size& size, const Size& start, const Size& end, int64_t step) {
  const auto is_between = [](const Size& given, int64_t low, int64_t high) {
    return given.is_static() && given.constant() >= low && given.constant() <= high;
  };
  const auto position = [&](const Size& given) {
    if (given.is_static() && !is_between(given, -kFar, kFar))
      return given.constant() > 0 ? size : 0;
    // In this form the length of `[-k:]` is plainly min(size, k), whose range is easy to see.
    if (is_between(given, -kFar, -1)) return size - min(size, 0 - given);
    return min(max(from_either_end(given, size), 0), size);
  };
  const Size first = position(start);
  // In this form `[2:]`, `[1:-1]` and `[:-2]` have one length, so that they meet with no question.
  const bool trims_both_ends = is_between(start, 1, kFar) && is_between(end, -kFar, -1);
  const Size covered =
      trims_both_ends ? size - min(size, start - end) : max(position(end) - first, 0);
  return {first, floor_div(covered + (step - 1), step)};
}

Shape inferred_shape(Shape shape, const Size& numel) {
  auto* open = std::ranges::find(shape, Size(-1));
  if (open != shape.end()) *open = 1;
  std::ranges::for_each(shape, require_not_negative);
  if (open != shape.end()) {
    const Size rest = product(shape);
    require_size(is_less(0, rest), ErrorKind::Runtime,
                 "cannot reshape a tensor of 0 elements, because the unspecified dimension size -1 "
                 "can be any value");
    *open = exact_quotient(numel, rest).value_or(floor_div(numel, rest));
  }
  require_size(is_equal(product(shape), numel), ErrorKind::Runtime,
               "a shape of {} elements is invalid for input of size {}", {product(shape), numel});
  return shape;
}

ViewRule find_view_rule(std::string_view name) {
  static const std::map<std::string_view, ViewRule> rules = {
      {"view", view},
      {"_unsafe_view", view},
      {"_reshape_alias", reshape_alias},
      {"as_strided", as_strided},
      {"as_strided_", as_strided},
      {"alias", alias},
      {"expand", expand},
      {"permute", permute},
      {"transpose.int", transpose},
      {"transpose_", transpose},
      {"t", matrix_transpose},
      {"t_", matrix_transpose},
      {"slice.Tensor", slice},
      {"select.int", select},
      {"unbind.int", unbind},
      {"split.Tensor", split},
      {"unsafe_split.Tensor", split},
      {"split_with_sizes", split_with_sizes},
      {"unsafe_split_with_sizes", split_with_sizes},
      {"squeeze", squeeze_all},
      {"squeeze_", squeeze_all},
      {"squeeze.dim", squeeze_one},
      {"squeeze_.dim", squeeze_one},
      {"squeeze.dims", squeeze_some},
      {"squeeze_.dims", squeeze_some},
      {"unsqueeze", unsqueeze},
      {"unsqueeze_", unsqueeze},
      {"diagonal", diagonal},
      {"unfold", unfold},
  };
  const auto found = rules.find(name);
  return found == rules.end() ? nullptr : found->second;
}

}  // namespace bellows
