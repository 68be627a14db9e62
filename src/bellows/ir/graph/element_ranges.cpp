#include "bellows/ir/graph/element_ranges.h"

#include <algorithm>
#include <limits>
#include <optional>

namespace bellows {
namespace {

constexpr Range kEmpty{std::numeric_limits<int64_t>::max(), std::numeric_limits<int64_t>::min()};
// Indices are a few operators away from their upload, and the search must be quick.
constexpr int kMaxVisited = 48;
// More narrow integers than this are an image or a sound, and not worth a pass.
constexpr int64_t kMaxNarrowElements = 1 << 16;

bool is_empty(Range range) { return range.low > range.high; }

Range joined(Range a, Range b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

Range range_of_type(DType dtype) {
  return {bits_to_integer(lowest_bits(dtype), dtype), bits_to_integer(highest_bits(dtype), dtype)};
}

// Integers wrap, so a result that leaves its type may be anything.
Range within(DType dtype, __int128 low, __int128 high) {
  const Range whole = range_of_type(dtype);
  if (low < whole.low || high > whole.high) return whole;
  return {static_cast<int64_t>(low), static_cast<int64_t>(high)};
}

Range arithmetic_range(Prim prim, DType dtype, Range a, Range b) {
  using Wide = __int128;
  if (is_empty(a) || is_empty(b)) return kEmpty;
  const bool divides_naturals = a.low >= 0 && b.low > 0;
  switch (prim) {
    case Prim::Add:
      return within(dtype, Wide{a.low} + b.low, Wide{a.high} + b.high);
    case Prim::Sub:
      return within(dtype, Wide{a.low} - b.high, Wide{a.high} - b.low);
    case Prim::Mul: {
      const auto [low, high] = std::minmax(
          {Wide{a.low} * b.low, Wide{a.low} * b.high, Wide{a.high} * b.low, Wide{a.high} * b.high});
      return within(dtype, low, high);
    }
    case Prim::Max:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Prim::Min:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Prim::Div:
      return divides_naturals ? Range{a.low / b.high, a.high / b.low} : range_of_type(dtype);
    case Prim::Rem:
      return divides_naturals ? Range{0, b.high - 1} : range_of_type(dtype);
    case Prim::ShiftRightLogical:
      return b.low > 0 ? Range{0, range_of_type(dtype).high} : range_of_type(dtype);
    default:
      return range_of_type(dtype);
  }
}

std::optional<int64_t> number_in(const Node& node) {
  if (node.prim == Prim::SizeValue && node.sizes[0].is_static()) return node.sizes[0].constant();
  if (node.prim != Prim::Constant && node.prim != Prim::Parameter) return std::nullopt;
  if (node.is_given()) return std::nullopt;
  return bits_to_integer(node.bits, node.dtype);
}

// The number that a select's operand cannot be where it is chosen, as in `x == -100 ? 0 : x`.
std::optional<int64_t> number_ruled_out(const Node& select, int position) {
  const Node& condition = *select.operands[0].get();
  const bool tests_operand = condition.prim == (position == 1 ? Prim::Ne : Prim::Eq) &&
                             condition.operands[0].get() == select.operands[position].get();
  return tests_operand ? number_in(*condition.operands[1].get()) : std::nullopt;
}

class RangeSearch {
 public:
  /// The range of the elements other than `ignored`.
  Range of(const Node& node, std::optional<int64_t> ignored = std::nullopt) {
    if (++visited_ > kMaxVisited) return range_of_type(node.dtype);
    if (const auto number = number_in(node)) {
      return number == ignored ? kEmpty : Range{*number, *number};
    }
    const ArrayRef<Value> operands = node.operands;
    if (is_view(node.prim)) return of(*operands[0].get(), ignored);
    switch (node.prim) {
      case Prim::Input:
        return of_input(node, ignored);
      case Prim::Iota:
        return {0, node.shape[0].range().high - 1};
      case Prim::Check:
      case Prim::Shard:
      case Prim::Gather:
        return of(*operands[0].get(), ignored);
      case Prim::Concat:
      case Prim::UpdateSlice:
        return of_all(operands, ignored);
      case Prim::Scatter:
        if (node.attrs.as<ScatterAttrs>().combiner != Combiner::Replace) break;
        return of_all(operands.take_front(2), ignored);
      case Prim::Select:
        return joined(of_choice(node, 1, ignored), of_choice(node, 2, ignored));
      case Prim::Cast:
        if (is_float(operands[0].dtype())) break;
        return of_cast(node, ignored);
      default:
        if (info(node.prim).category != Category::Arithmetic || operands.size() != 2) break;
        const Range right = of(*operands[1].get());
        return arithmetic_range(node.prim, node.dtype, of(*operands[0].get()), right);
    }
    return range_of_type(node.dtype);
  }

 private:
  static Range of_input(const Node& input, std::optional<int64_t> ignored) {
    if (!input.ranges) return range_of_type(input.dtype);
    const auto& [all, without_lowest, without_highest] = *input.ranges;
    return ignored == all.low ? without_lowest : ignored == all.high ? without_highest : all;
  }

  Range of_all(ArrayRef<Value> parts, std::optional<int64_t> ignored) {
    Range range = kEmpty;
    for (const Value& part : parts) range = joined(range, of(*part.get(), ignored));
    return range;
  }

  Range of_choice(const Node& select, int position, std::optional<int64_t> ignored) {
    const auto ruled_out = number_ruled_out(select, position);
    return of(*select.operands[position].get(), ruled_out ? ruled_out : ignored);
  }

  Range of_cast(const Node& cast, std::optional<int64_t> ignored) {
    const Node& source = *cast.operands[0].get();
    if (source.dtype == DType::Bool) return {0, 1};
    // A narrowing cast may turn the ignored number into another.
    const bool is_widening = byte_size(cast.dtype) > byte_size(source.dtype);
    const Range range = of(source, is_widening ? ignored : std::nullopt);
    return is_empty(range) ? range : within(cast.dtype, range.low, range.high);
  }

  int visited_ = 0;
};

// One pass, which seldom takes a branch: few elements are among the two least or greatest so far.
template <typename Integer>
ElementRanges measure(const void* data, int64_t count) {
  Range all = kEmpty;
  Range inner = kEmpty;
  for (const Integer element : ArrayRef<Integer>(static_cast<const Integer*>(data), count)) {
    const auto number = int64_t{element};
    if (number < inner.low && number != all.low) {
      inner.low = std::max(number, all.low);
      all.low = std::min(number, all.low);
    }
    if (number > inner.high && number != all.high) {
      inner.high = std::min(number, all.high);
      all.high = std::max(number, all.high);
    }
  }
  if (all.low >= all.high) return {all, kEmpty, kEmpty};
  return {all, {inner.low, all.high}, {all.low, inner.high}};
}

}  // namespace

Range element_range(const Value& value) { return RangeSearch().of(*value.get()); }

void measure_element_ranges(Node& input) {
  if (!is_integer(input.dtype)) return;
  const int64_t count = product(input.shape).constant();
  if (byte_size(input.dtype) < 4 && count > kMaxNarrowElements) return;
  const auto measure_type = input.dtype == DType::I64   ? measure<int64_t>
                            : input.dtype == DType::I32 ? measure<int32_t>
                            : input.dtype == DType::I16 ? measure<int16_t>
                            : input.dtype == DType::I8  ? measure<int8_t>
                                                        : measure<uint8_t>;
  input.ranges = std::make_unique<ElementRanges>(measure_type(input.buffer->data(), count));
}

void keep_element_ranges(Node& node) {
  if (!is_integer(node.dtype)) return;
  const Range all = RangeSearch().of(node);
  const Range whole = range_of_type(node.dtype);
  if (all.low == whole.low && all.high == whole.high) return;
  node.ranges = std::make_unique<ElementRanges>(
      ElementRanges{all, RangeSearch().of(node, all.low), RangeSearch().of(node, all.high)});
}

}  // namespace bellows
