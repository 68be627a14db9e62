// A recurrence is a loop to the true number of time steps, whatever their capacity.

#include <array>

#include "bellows/backends/pjrt/emit/primitives.h"
#include "bellows/ir/rnn.h"

namespace bellows::pjrt {
namespace {

struct RnnMath {
  static Tensor sigmoid(const Tensor& x) { return unary("logistic", x); }
  static Tensor tanh(const Tensor& x) { return unary("tanh", x); }
  static Tensor relu(const Tensor& x) { return maximum(x, like(0, x)); }
  static Tensor complement(const Tensor& x) { return like(1, x) - x; }
  static Tensor where_positive(const Tensor& y, const Tensor& x) {
    return select(y <= like(0, y), like(0, x), x);
  }
  static Tensor like(double number, const Tensor& x) { return x.function->number(number, x.dtype); }
};

using Blocks = std::array<Tensor, kMostRnnBlocks>;

/// What the primitive and its gradient share. One time slice's values are [batch, blocks, width].
class RecurrenceWriter {
 public:
  explicit RecurrenceWriter(const OpContext& op)
      : op_(op),
        mode_(op.attrs<RecurrenceAttrs>().mode),
        blocks_(blocks_of(mode_)),
        batch_(op.shape[1]),
        width_(op.shape[3]),
        one_(op.function.integer(1)),
        length_(op.sizes.length(op.padded_dims[0]) - one_) {
    const PaddedDim width = op.padded_dims[3];
    const Tensor weight = op.zero_padded(kRecurrentWeight, {{blocks_.gates}, width, width});
    weight_ = reshape(weight, {blocks_.gates * width_, width_});
  }

  Tensor trace() const {
    const Tensor gates = resize(op_.tensor(kGates), {op_.shape[0], batch_, blocks_.gates, width_});
    const Tensor bias = broadcast(resize(op_.tensor(kHiddenBias), {blocks_.gates, width_}),
                                  {batch_, blocks_.gates, width_}, {1, 2});
    const Tensor first = joined(split(state_operand(kInitialState)), blocks_.state, blocks_.trace);
    const auto body = [&](const Tensor& turn, ArrayRef<Tensor> carried) -> SmallVector<Tensor> {
      const Blocks state = split(carried[0]);
      const Tensor product =
          dot(without_padding(state[0]), weight_, {}, {}, 1, 1, op_.multiplication());
      const Blocks hidden = split(reshape(product, bias.shape) + bias);
      Blocks next;
      rnn_forward<RnnMath>(mode_, split(at(gates, turn)).data(), hidden.data(), state.data(),
                           next.data());
      const Tensor row = if_active(turn, joined(next, blocks_.trace, blocks_.trace),
                                   joined(state, blocks_.state, blocks_.trace));
      return {row, with_row(carried[1], turn + one_, row)};
    };
    const Tensor start = with_row(broadcast(op_.zero(), op_.shape), one_ - one_, first);
    return op_.function.repeat(length_, {first, start}, body)[1];
  }

  Tensor gradients() const {
    const int64_t capacity = op_.shape[0];
    const Tensor trace = resize(op_.tensor(kTrace), {capacity, batch_, blocks_.trace, width_});
    const Tensor of_outputs = resize(op_.tensor(kOutputGradient), {capacity, batch_, width_});
    const auto body = [&](const Tensor& turn, ArrayRef<Tensor> carried) -> SmallVector<Tensor> {
      const Tensor after = length_ - turn;
      const Tensor before = after - one_;
      Blocks of_state = split(carried[0]);
      of_state[0] = of_state[0] + at(of_outputs, before);
      const Tensor passed_on = joined(of_state, blocks_.state, blocks_.state);
      Blocks own;
      rnn_backward<RnnMath>(mode_, split(at(trace, before)).data(), split(at(trace, after)).data(),
                            op_.zero(), of_state.data(), own.data());
      for (int i = 0; i < blocks_.gradients; ++i) own[i] = without_padding(own[i]);
      const Tensor of_gates = concatenate(ArrayRef<Tensor>(own).take_front(blocks_.gates), 1);
      of_state[0] = of_state[0] + dot(of_gates, weight_, {}, {}, 1, 0, op_.multiplication());
      const Tensor row = joined(own, blocks_.gradients, blocks_.gradients);
      return {if_active(before, joined(of_state, blocks_.state, blocks_.state), passed_on),
              with_row(carried[1], after, if_active(before, row, op_.zero()))};
    };
    const auto last = op_.function.repeat(
        length_, {state_operand(kFinalGradient), broadcast(op_.zero(), op_.shape)}, body);
    return with_row(last[1], one_ - one_, joined(split(last[0]), blocks_.state, blocks_.gradients));
  }

 private:
  Tensor state_operand(int operand) const {
    return resize(op_.tensor(operand), {batch_, blocks_.state, width_});
  }

  Tensor without_padding(const Tensor& block) const {
    return op_.sizes.mask(block, {{batch_}, op_.padded_dims[3]}, op_.zero());
  }

  Blocks split(const Tensor& x) const {
    Blocks blocks;
    for (int i = 0; i < x.shape[1]; ++i) blocks[i] = reshape(slice(x, 1, i, 1), {batch_, width_});
    return blocks;
  }

  /// The first `count` blocks, and then zeros.
  Tensor joined(const Blocks& blocks, int count, int total) const {
    const Lengths shape{batch_, 1, width_};
    SmallVector<Tensor, kMostRnnBlocks> parts(total, broadcast(op_.zero(), shape));
    for (int i = 0; i < count; ++i) parts[i] = reshape(blocks[i], shape);
    return concatenate(parts, 1);
  }

  static Tensor at(const Tensor& x, const Tensor& turn) {
    return reshape(dynamic_slice(x, 0, turn, 1), ArrayRef<int64_t>(x.shape).drop_front());
  }

  static Tensor with_row(const Tensor& all, const Tensor& turn, const Tensor& row) {
    Lengths shape = all.shape;
    shape[0] = 1;
    return dynamic_update(all, reshape(row, shape), 0, turn);
  }

  Tensor if_active(const Tensor& turn, const Tensor& value, const Tensor& otherwise) const {
    const Tensor active = at(resize(op_.tensor(kActiveRows), 0, op_.shape[0]), turn);
    return select(op_.function.iota(value.shape) < active, value, otherwise);
  }

  const OpContext& op_;
  RnnMode mode_;
  RnnBlocks blocks_;
  int64_t batch_;
  int64_t width_;
  Tensor one_;
  Tensor length_;
  Tensor weight_;
};

}  // namespace

Tensor emit_recurrence(const OpContext& op) {
  const RecurrenceWriter writer(op);
  return op.instruction.prim == Prim::Recurrence ? writer.trace() : writer.gradients();
}

}  // namespace bellows::pjrt
