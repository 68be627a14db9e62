// Sorting, order statistics, and searches in sorted data.

#include <bit>
#include <cmath>

#include "bellows/runtime/recording/selections.h"
#include "bellows/torch/ops/places.h"

namespace bellows {
namespace {

Value sorting_positions(const Value& x, int dim, bool descending, const Size& kept) {
  const int last = x.rank() - 1;
  return move_dim(arg_sort(move_dim(widened(x), dim, last), descending, kept), last, dim);
}

Results values_and_positions(const Value& x, int dim, const Value& positions, ArrayRef<Size> shape,
                             const Layout& layout = {}) {
  return {{reshape(elements_at(dim, positions).read(x), shape), layout},
          {reshape(positions, shape), layout}};
}

Results sort(const Operand& self, int64_t dim, bool descending) {
  const Value x = at_least_1d(self.value());
  const int axis = wrap_dim(dim, self.rank());
  return values_and_positions(x, axis, sorting_positions(x, axis, descending, x.size(axis)),
                              self.shape(), layout_like(self));
}
LOWER(sort, "sort");

Results stable_sort(const Operand& self, Ignored /*stable*/, int64_t dim, bool descending) {
  return sort(self, dim, descending);
}
LOWER(stable_sort, "sort.stable");

Results topk(const Operand& self, const Size& k, int64_t dim, bool largest) {
  require(self.dtype() != DType::Bool && (self.rank() > 0 || k == 1));
  const Value x = at_least_1d(self.value());
  const int axis = wrap_dim(dim, self.rank());
  require_size(both(is_at_most(0, k), is_at_most(k, x.size(axis))), ErrorKind::Runtime,
               "selected index k out of range");
  const Value positions = sorting_positions(x, axis, largest, k);
  return values_and_positions(x, axis, positions, self.rank() > 0 ? positions.shape() : Shape());
}
LOWER(topk, "topk");

Shape reduced_shape(const Operand& self, int dim, bool keepdim) {
  if (self.rank() == 0) {
    return {};
  }
  return keepdim ? with_size(self.shape(), dim, 1) : without_dim(self.shape(), dim);
}

Results kthvalue(const Operand& self, const Size& k, int64_t dim, bool keepdim) {
  require(self.dtype() != DType::Bool);
  const Value x = at_least_1d(self.value());
  const int axis = wrap_dim(dim, self.rank());
  require_size(is_less(0, x.size(axis)), ErrorKind::Index,
               "kthvalue(): Expected reduction dim {} to have non-zero size.", {axis});
  require_size(both(is_less(0, k), is_at_most(k, x.size(axis))), ErrorKind::Runtime,
               "kthvalue(): selected number k out of range for dimension {}", {axis});
  const int last = x.rank() - 1;
  const Value position = move_dim(arg_select(move_dim(x, axis, last), k), last, axis);
  return values_and_positions(x, axis, position, reduced_shape(self, axis, keepdim));
}
LOWER(kthvalue, "kthvalue");

// The lower median's place in sorted order, with `dim` kept. NaNs sort last, the first one first.
Value median_rank(const Value& x, int dim, bool skip_nans) {
  const Value length = size_value(x.size(dim));
  const Value is_number = is_float(x.dtype()) ? ~is_nan(widened(x)) : Value();
  const Value numbers =
      is_number ? unsqueeze(reduce(cast(is_number, DType::I64), Combiner::Sum, {dim}), dim)
                : broadcast_to(length, with_size(x.shape(), dim, 1));
  const auto middle = [](const Value& count) { return (count - 1) / 2; };
  return skip_nans ? middle(select(numbers > 0, numbers, length))
                   : select(numbers < length, numbers, middle(length));
}

template <bool SkipNans>
Results median_along(const Operand& self, int64_t dim, bool keepdim) {
  require(self.dtype() != DType::Bool);
  const Value x = at_least_1d(self.value());
  const int axis = wrap_dim(dim, self.rank());
  require_size(is_less(0, x.size(axis)), ErrorKind::Index,
               "median(): Expected reduction dim {} to have non-zero size.", {axis});
  const Value position = elements_at(axis, median_rank(x, axis, SkipNans))
                             .read(sorting_positions(x, axis, false, x.size(axis)));
  return values_and_positions(x, axis, position, reduced_shape(self, axis, keepdim));
}
LOWER(median_along<false>, "median.dim");
LOWER(median_along<true>, "nanmedian.dim");

// A NaN after the sorted elements is the median of none.
template <bool SkipNans>
Value median(const Operand& self) {
  require(self.dtype() != DType::Bool);
  const Value x = flatten(self.value());
  const Value sorted = take_slices(x, 0, sorting_positions(x, 0, false, x.size(0)));
  const Value extended = padded(sorted, 0, 0, 1, constant(NAN, x.dtype()));
  return reshape(take_slices(extended, 0, median_rank(x, 0, SkipNans)), {});
}
LOWER(median<false>, "median");
LOWER(median<true>, "nanmedian");

// Enough halvings for any length up to the bound, rounded up so that few lengths change the graph.
int bisection_steps(const Size& length) {
  constexpr int kGranule = 8;
  constexpr int kAddressBits = 48;
  const int bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(length.range().high)));
  return std::clamp((bits + kGranule - 1) / kGranule * kGranule, kGranule, kAddressBits);
}

// Eager's own bisection, so that NaNs and unsorted data give its answers too.
Value bisect(const Value& sorted, const Value& values, bool right) {
  const int last = sorted.rank() - 1;
  // A finished search may rest one past the end.
  const Value table = padded(sorted, last, 0, 1, like(0, sorted));
  Value low = zeros(values.shape(), DType::I64);
  Value high = broadcast_to(size_value(sorted.size(last)), values.shape());
  for (int step = bisection_steps(sorted.size(last)); step > 0; --step) {
    const Value middle = shift_right(low + high, 1);
    const Value probe =
        last == 0 ? take_slices(table, 0, middle) : elements_at(last, middle).read(table);
    const Value goes_down = (right ? probe > values : probe >= values) | eq(low, high);
    low = select(goes_down, low, middle + 1);
    high = select(goes_down, middle, high);
  }
  return low;
}

Value searchsorted(const Operand& sequence, const Operand& values, bool out_int32, bool right,
                   std::optional<std::string_view> side, const std::optional<Operand>& sorter) {
  require(!side || side == "right" || (side == "left" && !right));
  require(sequence.rank() == 1 || (sequence.rank() > 1 && sequence.rank() == values.rank()));
  const int last = sequence.rank() - 1;
  for (int d = 0; d < last; ++d) {
    require_equal(sequence.size(d), values.size(d));
  }
  const DType dtype = result_type({&sequence, &values});
  require(dtype != DType::Bool);
  Value sorted = widened(sequence.as(dtype));
  if (sorter) {
    require(sorter->dtype() == DType::I64);
    require_equal(sorter->shape(), sequence.shape());
    const Value order =
        checked_index(sorter->value(), sequence.size(last), Negatives::Refuse, ErrorKind::Runtime,
                      "torch.searchsorted(): sorter index out of range");
    sorted = elements_at(last, order).read(sorted);
  }
  return cast(bisect(sorted, widened(values.as(dtype)), right || side == "right"),
              out_int32 ? DType::I32 : DType::I64);
}
LOWER(searchsorted, "searchsorted.Tensor", "searchsorted.Scalar");

Value bucketize(const Operand& values, const Operand& boundaries, bool out_int32, bool right) {
  require(boundaries.rank() == 1);
  return searchsorted(boundaries, values, out_int32, right, std::nullopt, std::nullopt);
}
LOWER(bucketize, "bucketize.Tensor", "bucketize.Scalar");

Value is_among(const Value& values, const Value& members) {
  constexpr int kFewMembers = 64;
  if (members.size(0).range().high <= kFewMembers) {
    const int last = values.rank();
    return reduce(eq(unsqueeze(values, last), members), Combiner::Max, {last});
  }
  const Value sorted = take_slices(members, 0, arg_sort(members, false, members.size(0)));
  const Value greatest = constant_bits(highest_bits(sorted.dtype()), sorted.dtype());
  const Value place = bisect(select(is_nan(sorted), greatest, sorted), values, false);
  const Value found = take_slices(padded(sorted, 0, 0, 1, greatest), 0, place);
  return (place < size_value(sorted.size(0))) & eq(found, values);
}

Value isin(const Operand& elements, const Operand& members, bool /*assume_unique*/, bool invert) {
  require(elements.dtype() != DType::Bool && members.dtype() != DType::Bool);
  const DType dtype = result_type({&elements, &members});
  const Value found = is_among(widened(elements.as(dtype)), flatten(widened(members.as(dtype))));
  return invert ? ~found : found;
}
LOWER(isin, "isin.Tensor_Tensor", "isin.Tensor_Scalar", "isin.Scalar_Tensor");

}  // namespace
}  // namespace bellows
