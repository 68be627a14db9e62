// Products of floats with weights that are stored in 8 or 4 bits.

#include "bellows/backends/cpu/target/host.h"
#include "bellows/ir/size/geometry.h"
#include "bellows/torch/ops/places.h"

namespace bellows {
namespace {

bool is_contiguous(const Operand& x) {
  return surely(is_dense_in({x.shape(), x.strides()}, dims_between(0, x.rank())));
}

void require_activations(const Operand& x, const Operand& scales) {
  require(arithmetic_type(x.dtype()) == DType::F32 && scales.dtype() == x.dtype());
  require(x.rank() == 2);
  require(is_contiguous(x) && is_contiguous(scales), "an operand is not contiguous");
}

// The scales meet the result, so that the product reads the weight as it is stored.
Value weight_int8pack_mm(const Operand& x, const Operand& weight, const Operand& scales) {
  require_activations(x, scales);
  require(weight.dtype() == DType::I8 && weight.rank() == 2 && is_contiguous(weight));
  require_equal(weight.size(1), x.size(1));
  require_equal(scales.shape(), {weight.size(0)});
  const Value sums = with_factors_of(
      x.dtype(), matmul(widened(x.value()), transpose(weight.as(DType::F32), 0, 1)));
  return cast(sums * widened(scales.value()), x.dtype());
}
LOWER(weight_int8pack_mm, "_weight_int8pack_mm");

/// Some of the outputs of a 4-bit weight, which lie in memory as [count, depth, bytes]. Each byte
/// holds two outputs of its panel.
struct Panels {
  int64_t first;
  int64_t count;
  int64_t bytes;
  /// The two are neighbours. Otherwise they are half a panel apart.
  bool pairs_neighbours;

  int64_t outputs() const { return count * 2 * bytes; }

  /// Takes these outputs from a matrix's columns, as [rows, count, nibble, bytes].
  Value split(const Value& matrix) const {
    const Value own = slice(matrix, 1, first, outputs());
    return pairs_neighbours ? transpose(reshape(own, {own.size(0), count, bytes, 2}), 2, 3)
                            : reshape(own, {own.size(0), count, 2, bytes});
  }

  Value joined(const Value& parts) const {
    return reshape(pairs_neighbours ? transpose(parts, 2, 3) : parts, {parts.size(0), outputs()});
  }
};

// Eager's layout depends on the instruction set, and a weight may have been packed by either side.
SmallVector<Panels, 2> panels_for(const Size& outputs) {
  using enum cpu::InstructionSet;
  const cpu::InstructionSet set = cpu::instruction_set();
  require(set != Neon, "Bellows knows the layout of 4-bit weights only on x86-64");
  const int64_t total = force(outputs);
  require(total > 0 && total % 16 == 0);
  const int64_t width = set == Avx512 ? 64 : 32;
  const int64_t rest = total % width;
  SmallVector<Panels, 2> all;
  if (total >= width) all.push_back({0, total / width, width / 2, set == Sse});
  if (rest > 0) all.push_back({total - rest, 1, rest / 2, true});
  return all;
}

Value convert_weight_to_int4pack(const Operand& weight, Ignored /*inner_k_tiles*/) {
  require(weight.dtype() == DType::I32 && weight.rank() == 2);
  const int64_t depth = force(weight.size(1));
  require(depth % 2 == 0);
  SmallVector<Value, 2> parts;
  for (const Panels& panels : panels_for(weight.size(0))) {
    const Value nibbles = panels.split(transpose(weight.value(), 0, 1));
    const Value bytes = take_at(nibbles, 2, 0) | shift_left(take_at(nibbles, 2, 1), 4);
    parts.push_back(
        reshape(transpose(cast(bytes, DType::U8), 0, 1), {panels.outputs(), depth / 2}));
  }
  return concat(parts, 0);
}
LOWER(convert_weight_to_int4pack, "_convert_weight_to_int4pack_for_cpu");

/// [count, depth, outputs of a panel], in the order of `Panels::split`.
Value dequantized(const Panels& panels, const Value& packed, const Value& scales_and_zeros,
                  int64_t group_size) {
  const Size groups = scales_and_zeros.size(0);
  const Shape shape{panels.count, groups, group_size, 2, panels.bytes};
  const Value bytes = reshape(slice(packed, 0, panels.first, panels.outputs()),
                              {panels.count, groups, group_size, 1, panels.bytes});
  const Value shifts = unsqueeze(cast(iota(2) * 4, DType::I32), 1);
  const Value codes = shift_right(cast(broadcast_to(bytes, shape), DType::I32), shifts) & 15;
  const auto for_each_group = [&](int which) {
    const Value numbers = panels.split(widened(take_at(scales_and_zeros, 2, which)));
    return unsqueeze(transpose(numbers, 0, 1), 2);
  };
  const Value weights = cast(codes - 8, DType::F32) * for_each_group(0) + for_each_group(1);
  return reshape(weights, {panels.count, groups * group_size, 2 * panels.bytes});
}

// A product for each panel, so that each is multiplied while it is in cache.
Value weight_int4pack_mm(const Operand& x, const Operand& packed, int64_t group_size,
                         const Operand& scales_and_zeros) {
  require_activations(x, scales_and_zeros);
  require(packed.dtype() == DType::U8 && packed.rank() == 2 && is_contiguous(packed));
  require(group_size == 32 || group_size == 64 || group_size == 128 || group_size == 256);
  const Size rows = x.size(0);
  const int64_t depth = force(x.size(1));
  require(depth % group_size == 0);
  require_equal(packed.size(1), depth / 2);
  require_equal(scales_and_zeros.shape(), {depth / group_size, packed.size(0), 2});
  SmallVector<Value, 2> parts;
  for (const Panels& panels : panels_for(packed.size(0))) {
    const Value sums =
        matmul(broadcast_to(widened(x.value()), {panels.count, rows, depth}),
               dequantized(panels, packed.value(), scales_and_zeros.value(), group_size));
    parts.push_back(
        panels.joined(reshape(transpose(sums, 0, 1), {rows, panels.count, 2, panels.bytes})));
  }
  return cast(concat(parts, 1), x.dtype());
}
LOWER(weight_int4pack_mm, "_weight_int4pack_mm_for_cpu");

}  // namespace
}  // namespace bellows
