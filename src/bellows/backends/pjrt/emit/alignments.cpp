// The sum over alignments is a loop to the true number of frames, over all states at once.

#include <limits>

#include "bellows/backends/pjrt/emit/primitives.h"

namespace bellows::pjrt {
namespace {

/// For each of [batch, states], what is `distance` states earlier on the way, or else `fill`.
Tensor earlier(const Tensor& x, int64_t distance, bool is_reversed, const Tensor& fill) {
  const Tensor edge = broadcast(fill, {x.shape[0], distance});
  return is_reversed ? slice(concatenate({x, edge}, 1), 1, distance, x.shape[1])
                     : slice(concatenate({edge, x}, 1), 1, 0, x.shape[1]);
}

Tensor log_sum_exp(const Tensor& a, const Tensor& b, const Tensor& c, const Tensor& impossible) {
  const Tensor greatest = maximum(maximum(a, b), c);
  const Tensor shift =
      select(equal(greatest, impossible), a.function->number(0, a.dtype), greatest);
  const auto term = [&](const Tensor& x) { return unary("exponential", x - shift); };
  return unary("log", term(a) + term(b) + term(c)) + shift;
}

}  // namespace

Tensor emit_sum_alignments(const OpContext& op) {
  Function& function = op.function;
  const bool is_reversed = op.attrs<AlignmentAttrs>().is_reversed;
  const Lengths row{op.shape[0], op.shape[2]};
  const auto for_each_state = [&](int operand) {
    return broadcast(resize(op.tensor(operand), 0, row[0]), row, {0});
  };
  const Tensor one = function.integer(1);
  const Tensor impossible =
      function.number(-std::numeric_limits<double>::infinity(), op.instruction.dtype);
  const Tensor frames = op.sizes.length(op.padded_dims[1]);
  const Tensor states = function.iota(row, 1);
  const Tensor labels = resize(op.tensor(kStateLabels), row);
  const Tensor repeats_label = equal(labels, earlier(labels, 2, is_reversed, one));

  const auto body = [&](const Tensor& turn, ArrayRef<Tensor> carried) -> SmallVector<Tensor> {
    const Tensor& before = carried[0];
    const Tensor frame = is_reversed ? frames - one - turn : turn;
    const Tensor scores = gather(op.tensor(kFrameScores), {0, 1, 2},
                                 {function.iota(row, 0), broadcast(frame, row), labels});
    const Tensor skipped =
        select(repeats_label, impossible, earlier(before, 2, is_reversed, impossible));
    const Tensor arrivals =
        log_sum_exp(before, earlier(before, 1, is_reversed, impossible), skipped, impossible);
    const Tensor has_frame = frame < for_each_state(kFrameCounts);
    const Tensor now = select(both(has_frame, states < for_each_state(kStateCounts)),
                              arrivals + scores, impossible);
    return {select(has_frame, now, before),
            dynamic_update(carried[1], reshape(now, {row[0], 1, row[1]}), 1, frame)};
  };
  // From the blank at the start, one move reaches the two states that a path can begin with.
  const Tensor first = is_reversed ? for_each_state(kStateCounts) - one : function.integer(0);
  const Tensor start = select(equal(states, first), op.zero(), impossible);
  return function.repeat(frames, {start, broadcast(impossible, op.shape)}, body)[1];
}

}  // namespace bellows::pjrt
