#include "bellows/torch/composites/recurrence.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/stack.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include "bellows/ir/graph/expression.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/tensor.h"
#include "bellows/torch/tensor/thread_state.h"

namespace bellows {
namespace {

using at::Tensor;
using Tensors = std::vector<Tensor>;

/// The positions of the arguments and of the saved tensors.
enum Saved : uint8_t { kInputGates, kWeight, kBias, kState, kActive, kSavedTrace };

Value value_of(const Tensor& tensor) { return read(*tensor.unsafeGetTensorImpl()); }

/// Parts a dimension into `count` blocks of `width`.
Value in_blocks(const Tensor& tensor, int dim, int count, const Size& width) {
  const Value x = value_of(tensor);
  Shape shape = x.shape();
  shape[dim] = width;
  shape.insert(shape.begin() + dim, count);
  return reshape(x, shape);
}

/// The first `count` blocks of the last two dimensions, as one dimension.
Value merged(const Value& x, int count) {
  Shape shape = x.shape();
  const Size width = shape.pop_back_val();
  shape.back() = width * count;
  return reshape(slice(x, x.rank() - 2, 0, count), shape);
}

Tensors record_forward(RnnMode mode, const Tensors& given) {
  const RnnBlocks blocks = blocks_of(mode);
  const Size width = value_of(given[kWeight]).size(1);
  const Value gates = in_blocks(given[kInputGates], 2, blocks.gates, width);
  const Size& length = gates.size(0);
  const Value trace =
      make_node(Prim::Recurrence, DType::F32, {length + 1, gates.size(1), blocks.trace, width},
                {in_blocks(given[kWeight], 0, blocks.gates, width), value_of(given[kActive]), gates,
                 in_blocks(given[kBias], 0, blocks.gates, width),
                 in_blocks(given[kState], 1, blocks.state, width)},
                RecurrenceAttrs{mode});
  return {new_tensor(take_at(slice(trace, 0, 1, length), 2, 0)),
          new_tensor(merged(take_at(trace, 0, length), blocks.state)), new_tensor(trace)};
}

Tensors record_backward(RnnMode mode, const Tensors& saved, const Tensors& incoming) {
  const RnnBlocks blocks = blocks_of(mode);
  const Value trace = value_of(saved[kSavedTrace]);
  const Size length = trace.size(0) - 1;
  const Size& batch = trace.size(1);
  const Size& width = trace.size(3);
  const Value all =
      make_node(Prim::RecurrenceGradient, DType::F32, {length + 1, batch, blocks.gradients, width},
                {in_blocks(saved[kWeight], 0, blocks.gates, width), value_of(saved[kActive]), trace,
                 value_of(incoming[0]), in_blocks(incoming[1], 1, blocks.state, width)},
                RecurrenceAttrs{mode});
  const Value of_each_time = slice(all, 0, 1, length);
  const Value of_inputs =
      mode == RnnMode::Gru ? concat({slice(of_each_time, 2, 0, 2), slice(of_each_time, 2, 3, 1)}, 2)
                           : of_each_time;
  const Value of_hidden =
      reshape(merged(of_each_time, blocks.gates), {length * batch, width * blocks.gates});
  const Value hidden = reshape(take_at(slice(trace, 0, 0, length), 2, 0), {length * batch, width});
  return {new_tensor(merged(of_inputs, blocks.gates)),
          new_tensor(matmul(transpose(of_hidden, 0, 1), hidden)),
          new_tensor(reduce(of_hidden, Combiner::Sum, {0})),
          new_tensor(merged(take_at(all, 0, 0), blocks.state))};
}

struct TensorMath {
  static Tensor sigmoid(const Tensor& x) { return x.sigmoid(); }
  static Tensor tanh(const Tensor& x) { return x.tanh(); }
  static Tensor relu(const Tensor& x) { return x.relu(); }
};

/// The same results from plain operators, a step at a time.
Tensors unrolled(RnnMode mode, const Tensors& given) {
  const RnnBlocks blocks = blocks_of(mode);
  const Tensor rows = at::arange(given[kState].size(0), given[kActive].options()).unsqueeze(1);
  Tensors state = given[kState].chunk(blocks.state, 1);
  Tensors outputs;
  for (const Tensor& gates : given[kInputGates].unbind()) {
    const Tensors hidden =
        at::linear(state[0], given[kWeight], given[kBias]).chunk(blocks.gates, 1);
    Tensors next(kMostRnnBlocks);
    rnn_forward<TensorMath>(mode, gates.chunk(blocks.gates, 1).data(), hidden.data(), state.data(),
                            next.data());
    const Tensor is_active = rows.lt(given[kActive][count_of(outputs)]);
    for (int i = 0; i < blocks.state; ++i) state[i] = next[i].where(is_active, state[i]);
    outputs.push_back(state[0]);
  }
  return {at::stack(outputs), at::cat(state, 1)};
}

/// For a gradient that is itself differentiated or batched.
Tensors differentiable_backward(RnnMode mode, Tensors saved, const Tensors& incoming) {
  const bool creates_graph = c10::GradMode::is_enabled();
  const c10::AutoGradMode recording(true);
  // Aliases keep apart the paths to an operand that another operand was computed from.
  for (int i = 0; i < kActive; ++i) {
    saved[i] = saved[i].requires_grad() ? saved[i].alias() : saved[i].detach().requires_grad_();
  }
  return torch::autograd::grad(unrolled(mode, saved),
                               Tensors(saved.begin(), saved.begin() + kActive), incoming,
                               creates_graph, creates_graph);
}

struct Recurrence : torch::autograd::Function<Recurrence> {
  static Tensors forward(torch::autograd::AutogradContext* context, const Tensor& gates,
                         const Tensor& weight, const Tensor& bias, const Tensor& state,
                         const Tensor& active, RnnMode mode) {
    Tensors saved{gates, weight, bias, state, active};
    Tensors results = with_graph([&] { return record_forward(mode, saved); });
    saved.push_back(std::move(results.back()));
    results.pop_back();
    context->save_for_backward(std::move(saved));
    context->saved_data["mode"] = static_cast<int64_t>(mode);
    return results;
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& incoming) {
    prepare_thread();
    const auto mode = static_cast<RnnMode>(context->saved_data["mode"].toInt());
    const Tensors saved = context->get_saved_variables();
    Tensors gradients =
        !c10::GradMode::is_enabled() && std::ranges::all_of(incoming, is_plain_float)
            ? with_graph([&] { return record_backward(mode, saved, incoming); })
            : differentiable_backward(mode, saved, incoming);
    gradients.resize(kActive + 2);
    return gradients;
  }
};

}  // namespace

bool is_plain_float(const Tensor& tensor) {
  const c10::DispatchKeySet others = tensor.key_set() -
                                     c10::autograd_dispatch_keyset_with_ADInplaceOrView -
                                     c10::autocast_dispatch_keyset;
  return others == c10::DispatchKeySet(c10::DispatchKey::PrivateUse1) &&
         tensor.scalar_type() == c10::kFloat && !tensor._fw_grad(0).defined();
}

std::pair<Tensor, Tensor> run_recurrence(RnnMode mode, const Tensor& gates, const Tensor& weight,
                                         const Tensor& bias, const Tensor& state,
                                         const Tensor& active) {
  const Tensors results = Recurrence::apply(gates, weight, bias, state, active, mode);
  return {results[0], results[1]};
}

}  // namespace bellows
