#pragma once

#include "bellows/ir/prim.h"
#include "bellows/ir/rnn.h"
#include "bellows/support/containers.h"

// The attributes of each primitive. They are structure, so they belong to cache keys. This file
// alone knows how their fields are packed into integers.

namespace bellows {

/// The attributes of any primitive. Made from one of the structs below, and read with `as`.
class Attrs {
 public:
  Attrs() = default;
  template <typename Fields>
    requires requires(const Fields& fields) { fields.pack(); }
  Attrs(const Fields& fields) : packed_(fields.pack()) {}  // NOLINT(google-explicit-constructor)

  /// Lists among the fields point into this object.
  template <typename Fields>
  Fields as() const {
    return Fields::unpack(packed_);
  }

  /// For keys and dumps, which treat all primitives alike.
  ArrayRef<int> packed() const { return packed_; }
  static Attrs from_packed(Dims packed) {
    Attrs attrs;
    attrs.packed_ = std::move(packed);
    return attrs;
  }

  bool operator==(const Attrs&) const = default;

 private:
  Dims packed_;
};

struct BroadcastAttrs {
  /// The result dimension that each operand dimension becomes. They ascend.
  ArrayRef<int> dims;

  Dims pack() const { return Dims(dims); }
  static BroadcastAttrs unpack(ArrayRef<int> packed) { return {packed}; }
};

struct PermuteAttrs {
  /// The operand dimension that each result dimension is.
  ArrayRef<int> order;

  Dims pack() const { return Dims(order); }
  static PermuteAttrs unpack(ArrayRef<int> packed) { return {packed}; }
};

struct ReshapeAttrs {
  /// Neighbouring dimensions of the operand and of the result that hold the same elements: one of
  /// each, a split (1, k), a merge (k, 1), or a unit dimension that comes (0, 1) or goes (1, 0).
  struct Group {
    int operand_dims;
    int result_dims;
  };
  SmallVector<Group, 6> groups;

  Dims pack() const {
    Dims packed;
    for (const Group& group : groups) packed.append({group.operand_dims, group.result_dims});
    return packed;
  }
  static ReshapeAttrs unpack(ArrayRef<int> packed) {
    ReshapeAttrs attrs;
    for (size_t i = 0; i < packed.size(); i += 2)
      attrs.groups.push_back({packed[i], packed[i + 1]});
    return attrs;
  }
};

/// Of Slice and UpdateSlice.
struct SliceAttrs {
  int dim;
  int stride = 1;  ///< At least 1.

  Dims pack() const { return {dim, stride}; }
  static SliceAttrs unpack(ArrayRef<int> packed) { return {packed[0], packed[1]}; }
};

/// Of Reverse and Concat.
struct DimAttrs {
  int dim;

  Dims pack() const { return {dim}; }
  static DimAttrs unpack(ArrayRef<int> packed) { return {packed[0]}; }
};

/// In `follows`: the dimension is picked by the next index operand.
inline constexpr int kIndexed = -1;

struct GatherAttrs {
  /// For each source dimension: kIndexed, or the result dimension that it follows. That one must be
  /// no longer than the source's.
  ArrayRef<int> follows;

  Dims pack() const { return Dims(follows); }
  static GatherAttrs unpack(ArrayRef<int> packed) { return {packed}; }
};

struct ScatterAttrs {
  /// As in GatherAttrs, for each dimension of the base.
  ArrayRef<int> follows;
  Combiner combiner;
  bool is_unique;  ///< No place is hit twice.

  Dims pack() const {
    Dims packed(follows);
    packed.append({static_cast<int>(combiner), is_unique});
    return packed;
  }
  static ScatterAttrs unpack(ArrayRef<int> packed) {
    const ArrayRef<int> last = packed.take_back(2);
    return {packed.drop_back(2), static_cast<Combiner>(last[0]), last[1] != 0};
  }
};

/// Of Reduce, and of Scan, which has one dimension.
struct ReduceAttrs {
  Combiner combiner;
  ArrayRef<int> dims;  ///< They ascend.

  Dims pack() const {
    Dims packed{static_cast<int>(combiner)};
    packed.append(dims.begin(), dims.end());
    return packed;
  }
  static ReduceAttrs unpack(ArrayRef<int> packed) {
    return {static_cast<Combiner>(packed[0]), packed.drop_front()};
  }
};

struct ArgSortAttrs {
  bool is_descending = false;
  /// Only the last of the positions that are kept is defined, which needs no full sort.
  bool only_last = false;

  Dims pack() const { return {is_descending, only_last}; }
  static ArgSortAttrs unpack(ArrayRef<int> packed) { return {packed[0] != 0, packed[1] != 0}; }
};

/// Of Convolution and its two gradients. Each list has an entry for each spatial dimension.
struct ConvolutionAttrs {
  int groups = 1;
  Dims strides;
  Dims padding;
  Dims dilations;
  /// The padding stands for zeros that were in the images, so an infinite weight gives NaN there.
  /// Only a pass sets it, for a depthwise Convolution.
  bool multiplies_padding = false;

  Dims pack() const {
    Dims packed{groups};
    for (const Dims* list : {&strides, &padding, &dilations}) packed.append(*list);
    if (multiplies_padding) packed.push_back(1);
    return packed;
  }
  static ConvolutionAttrs unpack(ArrayRef<int> packed) {
    const size_t spatial = packed.size() / 3;
    const auto list = [&](size_t index) {
      return Dims(packed.slice(1 + index * spatial, spatial));
    };
    return {packed[0], list(0), list(1), list(2), packed.size() % 3 == 2};
  }
};

/// Of Attention and AttentionGradient. The optional operands follow those of AttentionOperand.
struct AttentionAttrs {
  bool is_causal = false;
  bool has_bias = false;
  bool has_dropout = false;
  bool has_offsets = false;

  static constexpr int kBiasOperand = kScale + 1;
  /// F32 and I64, both of rank 0.
  int dropout_rate_operand() const { return kBiasOperand + (has_bias ? 1 : 0); }
  int dropout_seed_operand() const { return dropout_rate_operand() + 1; }
  /// Both I64.
  int query_offsets_operand() const { return dropout_rate_operand() + (has_dropout ? 2 : 0); }
  int key_offsets_operand() const { return query_offsets_operand() + 1; }
  /// Only AttentionGradient has it.
  int result_gradient_operand() const { return query_offsets_operand() + (has_offsets ? 2 : 0); }

  Dims pack() const { return {is_causal, has_bias, has_dropout, has_offsets}; }
  static AttentionAttrs unpack(ArrayRef<int> packed) {
    return {packed[0] != 0, packed[1] != 0, packed[2] != 0, packed[3] != 0};
  }
};

/// Of Recurrence and RecurrenceGradient.
struct RecurrenceAttrs {
  RnnMode mode;

  Dims pack() const { return {static_cast<int>(mode)}; }
  static RecurrenceAttrs unpack(ArrayRef<int> packed) { return {static_cast<RnnMode>(packed[0])}; }
};

struct AlignmentAttrs {
  bool is_reversed;  ///< Paths start from each sequence's last frame and last states.

  Dims pack() const { return {is_reversed}; }
  static AlignmentAttrs unpack(ArrayRef<int> packed) { return {packed[0] != 0}; }
};

/// Of Shard: which device holds which part of a value. By default, each holds all of it.
struct Sharding {
  /// Into how many tiles each dimension is cut. Empty if none is cut.
  Dims tiles;
  /// Each device once, tile by tile in row-major order. Those that hold the same tile ascend.
  Dims devices;

  bool is_replicated() const { return tiles.empty(); }
  bool fits_rank(int rank) const { return is_replicated() || count_of(tiles) == rank; }
  bool operator==(const Sharding&) const = default;

  Dims pack() const {
    Dims packed{count_of(tiles)};
    packed.append(tiles);
    packed.append(devices);
    return packed;
  }
  static Sharding unpack(ArrayRef<int> packed) {
    return {Dims(packed.slice(1, packed[0])), Dims(packed.drop_front(1 + packed[0]))};
  }
};

struct ResultAttrs {
  int index;

  Dims pack() const { return {index}; }
  static ResultAttrs unpack(ArrayRef<int> packed) { return {packed[0]}; }
};

}  // namespace bellows
