// A recurrence is a loop to the true number of steps, whatever their capacity.

#include <array>

#include "bellows/backends/pjrt/emit/primitives.h"
#include "bellows/ir/rnn.h"

namespace bellows::pjrt {
namespace {

struct CellMath {
  static Tensor sigmoid(const Tensor& x) { return unary("logistic", x); }
  static Tensor tanh(const Tensor& x) { return unary("tanh", x); }
  static Tensor relu(const Tensor& x) { return maximum(x, like(0, x)); }
  static Tensor complement(const Tensor& x) { return like(1, x) - x; }
  static Tensor where_positive(const Tensor& y, const Tensor& x) {
    return select(y <= like(0, y), like(0, x), x);
  }
  static Tensor like(double number, const Tensor& x) { return x.function->number(number, x.dtype); }
};

using Blocks = std::array<Tensor, kMostCellBlocks>;

/// What the primitive and its gradient share. One step's values are [batch, blocks, width].
class RecurrenceWriter {
 public:
  explicit RecurrenceWriter(const Step& step)
      : step_(step),
        cell_(static_cast<RecurrentCell>(step.attr(0))),
        blocks_(blocks_of(cell_)),
        batch_(step.shape[1]),
        width_(step.shape[3]),
        one_(step.function.integer(1)),
        steps_(step.sizes.length(step.extents[0]) - one_) {
    const Extent width = step.extents[3];
    const Tensor weight = step.zero_padded(kRecurrentWeight, {{blocks_.gates}, width, width});
    weight_ = reshape(weight, {blocks_.gates * width_, width_});
  }

  Tensor trace() const {
    const Tensor gates =
        resize(step_.tensor(kGates), {step_.shape[0], batch_, blocks_.gates, width_});
    const Tensor bias = broadcast(resize(step_.tensor(kHiddenBias), {blocks_.gates, width_}),
                                  {batch_, blocks_.gates, width_}, {1, 2});
    const Tensor first = joined(split(state_operand(kInitialState)), blocks_.state, blocks_.trace);
    const auto body = [&](const Tensor& turn, ArrayRef<Tensor> carried) -> SmallVector<Tensor> {
      const Blocks state = split(carried[0]);
      const Tensor product = dot(without_padding(state[0]), weight_, {}, {}, 1, 1);
      const Blocks hidden = split(reshape(product, bias.shape) + bias);
      Blocks next;
      advance_cell<CellMath>(cell_, split(at(gates, turn)).data(), hidden.data(), state.data(),
                             next.data());
      const Tensor row = if_active(turn, joined(next, blocks_.trace, blocks_.trace),
                                   joined(state, blocks_.state, blocks_.trace));
      return {row, with_step(carried[1], turn + one_, row)};
    };
    const Tensor start = with_step(broadcast(step_.zero(), step_.shape), one_ - one_, first);
    return step_.function.repeat(steps_, {first, start}, body)[1];
  }

  Tensor gradients() const {
    const int64_t length = step_.shape[0];
    const Tensor trace = resize(step_.tensor(kTrace), {length, batch_, blocks_.trace, width_});
    const Tensor of_outputs = resize(step_.tensor(kOutputGradient), {length, batch_, width_});
    const auto body = [&](const Tensor& turn, ArrayRef<Tensor> carried) -> SmallVector<Tensor> {
      const Tensor after = steps_ - turn;
      const Tensor before = after - one_;
      Blocks of_state = split(carried[0]);
      of_state[0] = of_state[0] + at(of_outputs, before);
      const Tensor passed_on = joined(of_state, blocks_.state, blocks_.state);
      Blocks own;
      retreat_cell<CellMath>(cell_, split(at(trace, before)).data(), split(at(trace, after)).data(),
                             step_.zero(), of_state.data(), own.data());
      for (int i = 0; i < blocks_.gradients; ++i) own[i] = without_padding(own[i]);
      const Tensor of_gates = concatenate(ArrayRef<Tensor>(own).take_front(blocks_.gates), 1);
      of_state[0] = of_state[0] + dot(of_gates, weight_, {}, {}, 1, 0);
      const Tensor row = joined(own, blocks_.gradients, blocks_.gradients);
      return {if_active(before, joined(of_state, blocks_.state, blocks_.state), passed_on),
              with_step(carried[1], after, if_active(before, row, step_.zero()))};
    };
    const auto last = step_.function.repeat(
        steps_, {state_operand(kFinalGradient), broadcast(step_.zero(), step_.shape)}, body);
    return with_step(last[1], one_ - one_,
                     joined(split(last[0]), blocks_.state, blocks_.gradients));
  }

 private:
  Tensor state_operand(int operand) const {
    return resize(step_.tensor(operand), {batch_, blocks_.state, width_});
  }

  Tensor without_padding(const Tensor& block) const {
    return step_.sizes.mask(block, {{batch_}, step_.extents[3]}, step_.zero());
  }

  Blocks split(const Tensor& x) const {
    Blocks blocks;
    for (int i = 0; i < x.shape[1]; ++i) blocks[i] = reshape(slice(x, 1, i, 1), {batch_, width_});
    return blocks;
  }

  /// The first `count` blocks, and then zeros.
  Tensor joined(const Blocks& blocks, int count, int total) const {
    const Lengths shape{batch_, 1, width_};
    SmallVector<Tensor, kMostCellBlocks> parts(total, broadcast(step_.zero(), shape));
    for (int i = 0; i < count; ++i) parts[i] = reshape(blocks[i], shape);
    return concatenate(parts, 1);
  }

  static Tensor at(const Tensor& x, const Tensor& turn) {
    return reshape(dynamic_slice(x, 0, turn, 1), ArrayRef<int64_t>(x.shape).drop_front());
  }

  static Tensor with_step(const Tensor& all, const Tensor& turn, const Tensor& row) {
    Lengths shape = all.shape;
    shape[0] = 1;
    return dynamic_update(all, reshape(row, shape), 0, turn);
  }

  Tensor if_active(const Tensor& turn, const Tensor& value, const Tensor& otherwise) const {
    const Tensor active = at(resize(step_.tensor(kActiveRows), 0, step_.shape[0]), turn);
    return select(step_.function.iota(value.shape) < active, value, otherwise);
  }

  const Step& step_;
  RecurrentCell cell_;
  CellBlocks blocks_;
  int64_t batch_;
  int64_t width_;
  Tensor one_;
  Tensor steps_;
  Tensor weight_;
};

}  // namespace

Tensor emit_recurrence(const Step& step) {
  const RecurrenceWriter writer(step);
  return step.instruction.prim == Prim::Recurrence ? writer.trace() : writer.gradients();
}

}  // namespace bellows::pjrt
