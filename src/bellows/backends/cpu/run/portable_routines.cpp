#include "bellows/backends/cpu/run/portable_routines.h"

#include "bellows/backends/cpu/native/portable/alignments.h"
#include "bellows/backends/cpu/native/portable/regions.h"
#include "bellows/backends/cpu/native/portable/suppression.h"

namespace bellows::cpu {
namespace {

/// A launch whose floats are of type T.
template <typename T>
class PortableRoutine {
 public:
  PortableRoutine(const Launch& launch, Execution& execution)
      : launch_(launch),
        execution_(execution),
        instruction_(execution.program.instructions[launch.instruction]) {}

  void run() {
    if (instruction_.prim == Prim::Suppress) return run_suppression();
    if (instruction_.prim == Prim::SumAlignments) return run_alignments();
    run_regions();
  }

 private:
  template <typename Element = T>
  const Element* operand(int index) {
    return static_cast<const Element*>(execution_.resolve(launch_.views[index]).data);
  }
  int64_t extent(int index, int dim) { return execution_.size(launch_.views[index].shape[dim]); }

  template <typename Element = T>
  Element* result() {
    return reinterpret_cast<Element*>(execution_.data(launch_.writes[0].buffer));
  }

  void run_suppression() {
    const DType dtype = execution_.program.instructions[instruction_.operands[1]].dtype;
    const double threshold = bits_to_double(execution_.scalar(launch_, 1, 1), dtype);
    suppress(operand(0), extent(0, 0), static_cast<T>(threshold), result<uint8_t>());
  }

  void run_alignments() {
    sum_alignments<T>({.batch = extent(kFrameScores, 0),
                       .frames = extent(kFrameScores, 1),
                       .classes = extent(kFrameScores, 2),
                       .states = extent(kStateLabels, 1),
                       .is_reversed = instruction_.attrs.as<AlignmentAttrs>().is_reversed,
                       .scores = operand(kFrameScores),
                       .labels = operand<int64_t>(kStateLabels),
                       .frame_counts = operand<int64_t>(kFrameCounts),
                       .state_counts = operand<int64_t>(kStateCounts)},
                      result());
  }

  void run_regions() {
    const bool is_forward = instruction_.prim == Prim::PoolRegions;
    const auto image_extent = [&](int dim) {
      return is_forward ? extent(kPooled, dim) : execution_.size(launch_.shape[dim]);
    };
    const auto axis = [&](int dim, int positions, int weights) {
      return RegionAxis<T>{image_extent(dim), extent(positions, 1), extent(positions, 2),
                           operand<int64_t>(positions), operand(weights)};
    };
    const Regions<T> regions{.images = image_extent(0),
                             .channels = image_extent(3),
                             .count = extent(kRegionImages, 0),
                             .image_of = operand<int64_t>(kRegionImages),
                             .rows = axis(1, kTapRows, kRowWeights),
                             .columns = axis(2, kTapColumns, kColumnWeights)};
    is_forward ? pool_regions(regions, operand(kPooled), result())
               : pool_regions_backward(regions, operand(kPooled), result());
  }

  const Launch& launch_;
  Execution& execution_;
  const Instruction& instruction_;
};

}  // namespace

void run_portable_routine(const Launch& launch, Execution& execution) {
  if (execution.bytes(launch.writes[0].buffer) == 0) return;
  const auto& instructions = execution.program.instructions;
  if (instructions[instructions[launch.instruction].operands[0]].dtype == DType::F32) {
    PortableRoutine<float>(launch, execution).run();
  } else {
    PortableRoutine<double>(launch, execution).run();
  }
}

}  // namespace bellows::cpu
