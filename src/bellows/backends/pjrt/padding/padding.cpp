#include "bellows/backends/pjrt/padding/padding.h"

#include <algorithm>
#include <utility>

namespace bellows::pjrt {
namespace {

// Multiply-adds in a tuned routine that cost as much as one element of a fused loop.
constexpr double kProductsPerElement = 16;
// Passes over the scores that a softmax and its masks take.
constexpr double kPassesPerScore = 8;

__extension__ using Wide = __int128;

int64_t saturate(Wide value) {
  return static_cast<int64_t>(std::clamp<Wide>(value, -kUnbounded, kUnbounded));
}

Range quotient_range(Range a, Range b) {
  if (a.low >= 0 && b.low >= 0) return {0, a.high / std::max<int64_t>(b.low, 1)};
  if (b.low > 0) {
    return {apply(SizeTerm::FloorDiv, a.low, b.low), std::max<int64_t>(a.high, 0) / b.low};
  }
  const int64_t magnitude = std::max(saturate(-Wide{a.low}), a.high);
  return {-magnitude, magnitude};
}

Range range_of_operation(SizeTerm::Kind kind, Range a, Range b) {
  switch (kind) {
    case SizeTerm::Add:
      return {saturate(Wide{a.low} + b.low), saturate(Wide{a.high} + b.high)};
    case SizeTerm::Mul: {
      const auto [low, high] = std::minmax(
          {Wide{a.low} * b.low, Wide{a.low} * b.high, Wide{a.high} * b.low, Wide{a.high} * b.high});
      return {saturate(low), saturate(high)};
    }
    case SizeTerm::FloorDiv:
      return quotient_range(a, b);
    case SizeTerm::Min:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case SizeTerm::Max:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    default:
      return {0, 1};
  }
}

double volume(ArrayRef<PaddedDim> padded_dims) {
  double elements = 1;
  for (const PaddedDim& padded_dim : padded_dims)
    elements *= static_cast<double>(padded_dim.capacity);
  return elements;
}

int64_t joint_capacity(ArrayRef<PaddedDim> padded_dims) {
  int64_t product = 1;
  for (const PaddedDim& padded_dim : padded_dims)
    product = saturate(Wide{product} * padded_dim.capacity);
  return product;
}

class Padder {
 public:
  Padder(const Program& program, const SizeRoles& roles, Capacities wanted)
      : program_(program), roles_(roles), result_{.capacities = std::move(wanted)} {}

  Padding run() && {
    result_.can_overflow.resize(roles_.measures.size());
    for (int id = 0; id < count_of(program_.sizes); ++id) add_term(id);
    std::vector<bool> is_output(program_.instructions.size());
    for (const int id : program_.outputs) is_output[id] = true;
    result_.largest = program_.outputs.empty() ? 0 : program_.outputs[0];
    for (int id = 0; id < count_of(program_.instructions); ++id) {
      const Instruction& instruction = program_.instructions[id];
      result_.padded_dims.push_back(padded_shape_of(instruction));
      const bool is_alias = is_view(instruction.prim) || instruction.prim == Prim::Barrier ||
                            instruction.prim == Prim::Shard;
      if (instruction.prim == Prim::Input || (is_alias && !is_output[id])) continue;
      const double elements = volume(result_.padded_dims.back());
      result_.work += elements + routine_work(id);
      if (const double bytes = elements * byte_size(instruction.dtype);
          bytes > result_.largest_bytes) {
        result_.largest = id;
        result_.largest_bytes = bytes;
      }
    }
    return std::move(result_);
  }

 private:
  Range settle_measure(ptrdiff_t index, int64_t bound) {
    const Measure& measure = roles_.measures[index];
    Range& range = result_.capacities.measures[index];
    const bool takes_bound = measure.role == Role::Length && range.high >= bound - bound / 4;
    if (takes_bound) range.high = std::max(bound, range.low);
    result_.can_overflow[index] = !takes_bound || measure.may_be_negative;
    return range;
  }

  void add_term(int id) {
    const SizeTerm& term = program_.sizes[id];
    Range range{-kUnbounded, kUnbounded};
    bool is_fixed = false;
    if (is_operation(term)) {
      const Range left = result_.ranges[term.left];
      const Range right = result_.ranges[term.right];
      is_fixed = result_.is_fixed[term.left] && result_.is_fixed[term.right];
      const int64_t value = apply(term.kind, left.low, right.low);
      range = is_fixed ? Range{value, value} : range_of_operation(term.kind, left, right);
    } else {
      if (term.kind == SizeTerm::Slot) range = result_.capacities.slots[term.left];
      if (term.kind == SizeTerm::Literal) range = {term.left, term.left};
      if (term.kind == SizeTerm::Symbol) {
        const auto found = std::ranges::find(roles_.measures, id, &Measure::term);
        if (found != roles_.measures.end()) {
          range = settle_measure(found - roles_.measures.begin(), result_.ranges[term.right].high);
        }
      }
      is_fixed = range.low == range.high;
    }
    result_.ranges.push_back(range);
    result_.is_fixed.push_back(is_fixed);
  }

  // Ranges forget how terms relate, so what the operands can hold is often the better limit.
  PaddedDim padded_dim_of(int term, int64_t limit = kUnbounded) const {
    const int64_t high = result_.ranges[term].high;
    if (result_.is_fixed[term]) return {std::max<int64_t>(high, 0)};
    if (limit == 0) return {0};
    return {std::clamp<int64_t>(high, 1, limit), term};
  }

  const PaddedShape& operand(const Instruction& instruction, int index) const {
    return result_.padded_dims[instruction.operands[index]];
  }

  PaddedShape padded_shape_of(const Instruction& instruction) const {
    if (instruction.prim == Prim::Result) {
      const Instruction& all = program_.instructions[instruction.operands[0]];
      return operand(
          all, operand_shaped_like_result(all.prim, instruction.attrs.as<ResultAttrs>().index));
    }
    const auto sources = sources_of(program_, instruction);
    PaddedShape padded_dims;
    for (int dim = 0; dim < instruction.rank(); ++dim) {
      const DimSource& source = sources[dim];
      padded_dims.push_back(source.operand >= 0
                                ? operand(instruction, source.operand)[source.dim]
                                : padded_dim_of(instruction.shape[dim], limit_of(instruction)));
    }
    if (instruction.prim == Prim::Reshape) limit_reshape(instruction, padded_dims);
    if (is_elementwise(instruction.prim)) {
      for (const int id : instruction.operands) {
        const PaddedShape& others = result_.padded_dims[id];
        for (int dim = 0; dim < count_of(others); ++dim) {
          padded_dims[dim] = tighter(padded_dims[dim], others[dim]);
        }
      }
    }
    return padded_dims;
  }

  // The most that a dimension of the instruction's own can need.
  int64_t limit_of(const Instruction& instruction) const {
    switch (instruction.prim) {
      case Prim::Slice: {
        const auto [dim, stride] = instruction.attrs.as<SliceAttrs>();
        return saturate((Wide{operand(instruction, 0)[dim].capacity} + stride - 1) / stride);
      }
      case Prim::Concat: {
        Wide total = 0;
        for (const int id : instruction.operands) {
          total += result_.padded_dims[id][instruction.attrs.as<DimAttrs>().dim].capacity;
        }
        return saturate(total);
      }
      case Prim::NonZero:
        return std::max<int64_t>(joint_capacity(operand(instruction, 0)),
                                 count_of(operand(instruction, 0)));
      case Prim::ArgSort:
        return operand(instruction, 0).back().capacity;
      default:
        return kUnbounded;
    }
  }

  void limit_reshape(const Instruction& instruction, PaddedShape& padded_dims) const {
    int next_from = 0;
    int next_to = 0;
    for (const auto [operand_dims, result_dims] : instruction.attrs.as<ReshapeAttrs>().groups) {
      const int from = std::exchange(next_from, next_from + operand_dims);
      const int to = std::exchange(next_to, next_to + result_dims);
      const auto group = ArrayRef<PaddedDim>(padded_dims).slice(to, result_dims);
      if (std::ranges::count_if(group, &PaddedDim::is_padded) != 1) continue;
      PaddedDim& padded =
          padded_dims[to + (std::ranges::find_if(group, &PaddedDim::is_padded) - group.begin())];
      const int64_t others = joint_capacity(group) / padded.capacity;
      if (others == 0 || joint_capacity(group) == kUnbounded) continue;
      const int64_t held =
          joint_capacity(ArrayRef<PaddedDim>(operand(instruction, 0)).slice(from, operand_dims));
      padded.capacity = std::clamp<int64_t>(held / others, 1, padded.capacity);
    }
  }

  double routine_work(int id) {
    const Instruction& instruction = program_.instructions[id];
    const PaddedShape& padded_dims = result_.padded_dims[id];
    const auto products = [](const PaddedShape& result, ArrayRef<PaddedDim> summed) {
      return volume(result) * volume(summed) / kProductsPerElement;
    };
    const auto filter = [](const PaddedShape& weight) {
      return ArrayRef<PaddedDim>(weight).drop_front();
    };
    switch (instruction.prim) {
      case Prim::MatMul:
        return products(padded_dims, operand(instruction, 0).back());
      case Prim::Convolution:
        return products(padded_dims, filter(operand(instruction, 1)));
      case Prim::ConvolutionInputGradient:
        return products(operand(instruction, 0), filter(operand(instruction, 1)));
      case Prim::ConvolutionWeightGradient:
        return products(operand(instruction, 0), filter(padded_dims));
      case Prim::Attention:
      case Prim::AttentionGradient:
        return info(instruction.prim).results * attention_work(id);
      case Prim::Recurrence:
      case Prim::RecurrenceGradient:
        return products(padded_dims, padded_dims.back());
      case Prim::Suppress:
        return volume(padded_dims) * volume(padded_dims);
      case Prim::PoolRegions:
      case Prim::PoolRegionsGradient:
        return volume(operand(instruction, kTapRows)) *
               volume(filter(operand(instruction, kTapColumns))) * volume(padded_dims.back());
      case Prim::Reduce:
      case Prim::NonZero:
      case Prim::ArgSort:
        return volume(operand(instruction, 0));
      case Prim::Scatter:
        return volume(operand(instruction, 1));
      default:
        return 0;
    }
  }

  double attention_work(int id) {
    const Instruction& instruction = program_.instructions[id];
    const PaddedShape& query = operand(instruction, kQuery);
    int64_t keys = operand(instruction, kKey)[1].capacity;
    if (has_key_window(instruction)) {
      const auto found = std::ranges::find(roles_.measures, id, &Measure::instruction);
      keys = settle_measure(found - roles_.measures.begin(), keys).high;
    }
    const double scores =
        volume(ArrayRef<PaddedDim>(query).drop_back()) * static_cast<double>(keys);
    return scores * (kPassesPerScore + 2 * volume(query.back()) / kProductsPerElement);
  }

  const Program& program_;
  const SizeRoles& roles_;
  Padding result_;
};

}  // namespace

Lengths capacities_of(ArrayRef<PaddedDim> padded_dims) {
  Lengths lengths;
  for (const PaddedDim& padded_dim : padded_dims) lengths.push_back(padded_dim.capacity);
  return lengths;
}

PaddedDim tighter(PaddedDim a, PaddedDim b) {
  return !a.is_padded() || (b.is_padded() && a.capacity <= b.capacity) ? a : b;
}

Padding pad(const Program& program, const SizeRoles& roles, Capacities wanted) {
  return Padder(program, roles, std::move(wanted)).run();
}

}  // namespace bellows::pjrt
