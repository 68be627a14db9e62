#include "bellows/backends/cpu/plan/launches.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "bellows/runtime/backend.h"

namespace bellows::cpu {
namespace {

// A larger weight does not stay in cache from one block of rows to the next.
constexpr int64_t kMaxStreamedWeightElements = 1 << 20;
constexpr double kCyclesPerMultiplyAdd = 1.0 / 16;

enum class Needs : uint8_t { Strided, Dense };

class LaunchMaker {
 public:
  LaunchMaker(const Program& program, StoredValues& values)
      : program_(program), values_(values), extents_(values.extents()) {}

  Launches run(const std::vector<bool>& is_live) {
    for (const int output : program_.outputs) alias_if_dense(output);
    // Consumers come first, since building their kernels may find more values to store.
    std::vector<std::vector<Launch>> of_instruction(is_live.size());
    for (int id = count_of(is_live) - 1; id >= 0; --id) {
      if (!is_live[id]) continue;
      try {
        add_launches(id);
      } catch (const Error& error) {
        throw Failure{id, {}, error};
      }
      of_instruction[id] = std::exchange(launches_, {});
    }
    for (auto& launches : of_instruction) {
      for (Launch& launch : launches) {
        wait_for_symbols(launch);
        result_.launches.push_back(std::move(launch));
      }
    }
    for (const int output : program_.outputs) {
      result_.outputs.push_back(values_.own_view(output).buffer);
      values_.buffers[result_.outputs.back()].is_output = true;
    }
    return std::move(result_);
  }

 private:
  // An output that is a whole buffer under another shape needs no copy.
  void alias_if_dense(int id) {
    Dims after;
    if (values_.has_buffer(id)) return;
    const auto view = values_.view_through(id, after);
    if (view && view->offset == kZero && values_.is_dense(*view) &&
        extents_.equal(values_.buffers[view->buffer].elements, extents_.numel_of(values_.at(id)))) {
      values_.alias(id, view->buffer);
      aliases_.push_back(id);
    }
  }

  void add_launches(int id) {
    const Instruction& instruction = values_.at(id);
    const bool is_routine = info(instruction.prim).category == Category::Routine;
    if (instruction.prim == Prim::Check) {
      if (values_.at(instruction.operands[1]).prim != Prim::Check) add_check(id);
    } else if (is_routine) {
      add_routine(id);
    }
    const bool is_own = instruction.prim != Prim::Input && !llvm::is_contained(aliases_, id);
    if (values_.is_stored(id) && is_own && (!is_routine || instruction.prim == Prim::Check)) {
      add_kernel_launches(id, values_, result_.kernels, launches_);
    }
    if (const auto symbol = extents_.defined_symbols().find(id);
        symbol != extents_.defined_symbols().end()) {
      Launch launch{LaunchKind::DefineSymbol, id};
      read(launch, id, Needs::Dense);
      launch.numbers = {symbol->second};
      launches_.push_back(std::move(launch));
    }
  }

  // Adds an operand to a routine's launch, after a launch that copies it if it is not in a usable
  // form.
  const View& read(Launch& launch, int id, Needs needs) {
    const Instruction& operand = values_.at(id);
    if (operand.prim == Prim::Parameter || operand.prim == Prim::Constant) {
      return launch.views.emplace_back();
    }
    std::optional<View> view = values_.view_of(id, launch.after);
    const bool is_usable = view && (needs == Needs::Strided || values_.is_dense(*view));
    if (!is_usable && !values_.is_stored(id)) {
      values_.store_row_major(id);
      view = values_.own_view(id);
    } else if (!is_usable) {
      view = values_.temporary(id);
      launches_.push_back(copy_launch(id, *view, values_, result_.kernels));
    }
    launch.reads.push_back({view->buffer, false});
    return launch.views.emplace_back(std::move(*view));
  }

  void add_check(int id) {
    const Instruction& check = values_.at(id);
    Launch launch{LaunchKind::Check, id};
    launch.after = check.after;
    for (const int operand : ArrayRef<int>(check.operands).drop_front()) {
      read(launch, operand, Needs::Dense);
    }
    launches_.push_back(std::move(launch));
  }

  SmallVector<Extent> weight_shape(const Instruction& convolution) const {
    const bool is_result = convolution.prim == Prim::ConvolutionWeightGradient;
    return extents_.shape_of(is_result ? convolution : values_.at(convolution.operands[1]));
  }

  LaunchKind kind_of(const Instruction& routine) {
    if (routine.prim == Prim::NonZero) return LaunchKind::NonZero;
    if (routine.prim == Prim::ArgSort) return LaunchKind::ArgSort;
    if (routine.prim >= Prim::Recurrence) return LaunchKind::Recurrence;
    if (routine.dtype != DType::F32) return LaunchKind::Library;
    if (routine.prim == Prim::MatMul) return LaunchKind::MatMul;
    const int groups = routine.attrs[0];
    const SmallVector<Extent> weight = weight_shape(routine);
    const bool is_own = groups == 1 || (extents_.equal(weight.back(), kOne) &&
                                        extents_.equal(weight.front(), extents_.literal(groups)));
    return is_own ? LaunchKind::Convolution : LaunchKind::Library;
  }

  // A window of one pixel makes a matrix product, which can join a pipeline.
  void recast_if_pointwise(Launch& launch) {
    const Instruction& convolution = values_.at(launch.instruction);
    const int axes = convolution.rank() - 2;
    const ArrayRef<int> attrs = convolution.attrs;
    const SmallVector<Extent> weight = weight_shape(convolution);
    const auto all_are = [](ArrayRef<int> settings, int value) {
      return std::ranges::all_of(settings, [&](int setting) { return setting == value; });
    };
    if (!all_are(attrs.take_front(1 + axes), 1) || !all_are(attrs.slice(1 + axes, axes), 0) ||
        !extents_.equal(extents_.product(ArrayRef<Extent>(weight).slice(1, axes)), kOne)) {
      return;
    }
    for (View& view : launch.views) {
      view.shape = {extents_.product(ArrayRef<Extent>(view.shape).drop_back()), view.shape.back()};
      view.strides = {view.shape[1], kOne};
    }
    if (convolution.prim != Prim::ConvolutionInputGradient) {
      View& turned = launch.views[convolution.prim == Prim::Convolution ? 1 : 0];
      std::ranges::reverse(turned.shape);
      std::ranges::reverse(turned.strides);
    }
    launch.kind = LaunchKind::MatMul;
    launch.shape = {launch.views[0].shape[0], launch.views[1].shape[1]};
  }

  void add_routine(int id) {
    const Instruction& instruction = values_.at(id);
    const Prim prim = instruction.prim;
    const bool is_attention = prim == Prim::Attention || prim == Prim::AttentionGradient;
    if (prim == Prim::AttentionGradient && !is_first_gradient(id)) return;

    Launch launch{is_attention ? LaunchKind::Attention : kind_of(instruction), id};
    launch.after = instruction.after;
    launch.shape = extents_.shape_of(instruction);
    for (const int operand : instruction.operands) {
      const bool any_strides =
          prim == Prim::MatMul || (is_attention && values_.at(operand).rank() > 1);
      read(launch, operand, any_strides ? Needs::Strided : Needs::Dense);
    }
    launch.writes = {{values_.own_view(id).buffer, false}};
    if (prim == Prim::AttentionGradient) write_all_gradients(launch);
    if (launch.kind == LaunchKind::Convolution) recast_if_pointwise(launch);
    if (launch.kind == LaunchKind::MatMul) split_product(launch);
    if (launch.kind == LaunchKind::ArgSort) split_sort(launch);
    launches_.push_back(std::move(launch));
  }

  // The gradients of one attention share most of their work, so the first launch writes them all.
  bool is_first_gradient(int id) {
    if (gradients_.empty()) {
      for (int other = 0; other < count_of(program_.instructions); ++other) {
        if (values_.at(other).prim == Prim::AttentionGradient && values_.is_stored(other)) {
          gradients_[gradient_key(other)].push_back(other);
        }
      }
    }
    const Dims& siblings = gradients_[gradient_key(id)];
    return siblings.front() == id || has_repeats(siblings);
  }

  std::vector<int> gradient_key(int id) const {
    std::vector<int> key(values_.at(id).operands.begin(), values_.at(id).operands.end());
    key.push_back(values_.at(id).attrs[0]);
    return key;
  }

  bool has_repeats(const Dims& siblings) const {
    int seen = 0;
    for (const int sibling : siblings) seen |= 1 << values_.at(sibling).attrs[1];
    return std::popcount(unsigned(seen)) < count_of(siblings);
  }

  void write_all_gradients(Launch& launch) {
    Dims siblings = gradients_[gradient_key(launch.instruction)];
    if (has_repeats(siblings)) siblings = {launch.instruction};
    launch.writes.clear();
    for (const int sibling : siblings) {
      launch.writes.push_back({values_.own_view(sibling).buffer, false});
      launch.gradients[values_.at(sibling).attrs[1]] = launch.writes.back().buffer;
    }
  }

  void split_product(Launch& launch) {
    const View& left = launch.views[0];
    const View& right = launch.views[1];
    const Extent inner = left.shape.back();
    launch.iterations = extents_.mul(extents_.product(launch.shape), inner);
    launch.cost = kCyclesPerMultiplyAdd;
    const auto is_small = [&](Extent a, Extent b) {
      return extents_.hint(extents_.mul(a, b)) <= kMaxStreamedWeightElements;
    };
    const auto by_dim = [&](const View& view, int dim) {
      return values_.spans(view.buffer, view.shape[dim], view.strides[dim]);
    };
    const bool is_batched = launch.shape.size() == 3;
    const bool is_row_major = extents_.hint(left.strides[0]) > extents_.hint(left.strides[1]);
    if (!is_batched && !is_row_major && left.strides[1] != kOne &&
        is_small(launch.shape[0], launch.shape[1]) && by_dim(left, 1) && by_dim(right, 0)) {
      launch.split = Split::Accumulate;
      launch.rows = inner;
      launch.reads[0].by_rows = launch.reads[1].by_rows = true;
    } else if (is_batched || is_small(inner, launch.shape[1])) {
      launch.split = Split::Rows;
      launch.rows = launch.shape[0];
      launch.reads[0].by_rows = by_dim(left, 0);
      launch.reads[1].by_rows = is_batched && by_dim(right, 0);
      launch.writes[0].by_rows = true;
    }
  }

  void split_sort(Launch& launch) {
    const View& keys = launch.views[0];
    launch.split = Split::Rows;
    launch.rows = extents_.product(ArrayRef<Extent>(launch.shape).drop_back());
    launch.iterations = extents_.product(keys.shape);
    launch.cost = 10;
    launch.reads[0].by_rows = values_.spans(keys.buffer, launch.rows, keys.shape.back());
    launch.writes[0].by_rows = true;
  }

  void wait_for_symbols(Launch& launch) {
    const auto wait = [&](Extent extent) { launch.after.append(extents_.symbols(extent)); };
    wait(launch.iterations);
    wait(launch.rows);
    for (const Access& write : launch.writes) wait(values_.buffers[write.buffer].elements);
    for (const int number : launch.numbers) {
      if (number >= 0 && launch.kind == LaunchKind::Kernel) wait(number);
    }
    for (const View& view : launch.views) {
      wait(view.offset);
      std::ranges::for_each(view.shape, wait);
      std::ranges::for_each(view.strides, wait);
    }
    std::ranges::sort(launch.after);
    launch.after.erase(std::ranges::unique(launch.after).begin(), launch.after.end());
  }

  const Program& program_;
  StoredValues& values_;
  Extents& extents_;
  Launches result_;
  std::vector<Launch> launches_;
  std::vector<int> aliases_;
  std::map<std::vector<int>, Dims> gradients_;
};

}  // namespace

Launches make_launches(const Program& program, const std::vector<bool>& is_live,
                       StoredValues& values) {
  return LaunchMaker(program, values).run(is_live);
}

}  // namespace bellows::cpu
