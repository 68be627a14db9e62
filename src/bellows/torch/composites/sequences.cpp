#include "bellows/torch/composites/sequences.h"

#include <ATen/ops/_pack_padded_sequence.h>
#include <ATen/ops/_pad_packed_sequence.h>
#include <ATen/ops/_pad_packed_sequence_native.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/pad_sequence_native.h>
#include <ATen/ops/stack.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/library.h>

#include "bellows/runtime/recording/dynamic_sizes.h"
#include "bellows/torch/composites/broadcasting.h"
#include "bellows/torch/composites/recurrence.h"
#include "bellows/torch/tensor/boundary.h"

namespace bellows {
namespace {

using at::Tensor;
using Tensors = std::vector<Tensor>;

// Where each element goes is learned by letting the stock code move row numbers on the CPU, which
// also raises its errors.

Tensor row_numbers(int64_t count) { return at::arange(count, c10::kLong); }

Tensor rows_at(const Tensor& rows, const Tensor& numbers) {
  return rows.index_select(0, numbers.flatten().to(rows.device())).unflatten(0, numbers.sizes());
}

std::tuple<Tensor, Tensor> pack(const Tensor& input, const Tensor& lengths, bool batch_first) {
  TORCH_CHECK(input.numel() > 0, "Cannot pack empty tensors.");
  const Tensor numbers = row_numbers(input.size(0) * input.size(1));
  const auto [picked, batch_sizes] =
      at::_pack_padded_sequence(numbers.view({input.size(0), -1}), lengths.cpu(), batch_first);
  return {rows_at(input.flatten(0, 1), picked), batch_sizes};
}

std::tuple<Tensor, Tensor> unpack(const Tensor& data, const Tensor& batch_sizes, bool batch_first,
                                  const at::Scalar& padding, int64_t total_length) {
  if (!data.is_privateuseone() || !batch_sizes.is_cpu() || data.dim() == 0) {
    return at::native::_pad_packed_sequence(data, batch_sizes, batch_first, padding, total_length);
  }
  const int64_t spare = data.size(0);
  const auto [picked, lengths] =
      at::_pad_packed_sequence(row_numbers(spare), batch_sizes, false, spare, total_length);
  std::vector<int64_t> one_row = data.sizes().vec();
  one_row[0] = 1;
  const Tensor padded = rows_at(at::cat({data, data.new_full(one_row, padding)}), picked);
  return {batch_first ? padded.transpose(0, 1) : padded, lengths};
}

Tensor pad_sequences(at::TensorList sequences, bool batch_first, double padding,
                     std::string_view side) {
  const auto is_like_first = [&](const Tensor& x) {
    return x.dim() > 0 && x.dim() == sequences[0].dim() && x.is_privateuseone() &&
           x.dtype() == sequences[0].dtype() &&
           std::ranges::equal(llvm::drop_begin(shape_of(x)),
                              llvm::drop_begin(shape_of(sequences[0])));
  };
  if (!std::ranges::all_of(sequences, is_like_first) || (side != "left" && side != "right")) {
    return at::native::pad_sequence(sequences, batch_first, padding, side);
  }
  c10::SymInt longest = 0;
  for (const Tensor& x : sequences) longest = longest.max(x.sym_size(0));
  // With one step to spare, the graph does not depend on which sequence is the longest.
  std::vector<c10::SymInt> pads(2 * sequences[0].dim(), 0);
  Tensors padded;
  for (const Tensor& x : sequences) {
    pads[pads.size() - (side == "left" ? 2 : 1)] = longest + 1 - x.sym_size(0);
    padded.push_back(at::constant_pad_nd_symint(x, pads, padding));
  }
  return at::stack(padded, batch_first ? 0 : 1)
      .narrow_symint(batch_first ? 1 : 0, side == "left" ? 1 : 0, longest)
      .clone(at::MemoryFormat::Contiguous);
}

/// The arguments of `lstm`, `gru`, `rnn_tanh` or `rnn_relu`, over padded or packed sequences.
class RecurrentCall {
 public:
  RecurrentCall(RnnMode mode, const c10::FunctionSchema& schema, ArrayRef<c10::IValue> arguments)
      : mode_(mode), blocks_(blocks_of(mode)), input_(arguments[0].toTensor()) {
    const bool is_packed = schema.overload_name() == "data";
    if (is_packed) batch_sizes_ = arguments[1].toTensor();
    // The stock kernel would read memory at their pointer.
    TORCH_CHECK(!is_packed || !batch_sizes_.is_privateuseone(),
                "batch_sizes should always be on the CPU, not on ", batch_sizes_.device());
    const ArrayRef<c10::IValue> rest = arguments.drop_front(is_packed ? 2 : 1);
    states_ = rest[0].isTensor() ? Tensors{rest[0].toTensor()} : rest[0].toTensorVector();
    parameters_ = rest[1].toTensorVector();
    per_direction_ = rest[2].toBool() ? 4 : 2;
    layers_ = rest[3].toInt();
    dropout_ = rest[5].toBool() ? rest[4].toDouble() : 0;
    directions_ = rest[6].toBool() ? 2 : 1;
    batch_first_ = !is_packed && rest[7].toBool();
  }

  /// Anything else is left to the stock code, bad arguments included.
  bool is_usual() const {
    const auto are_plain = [](const Tensors& all) {
      return std::ranges::all_of(all, is_plain_float);
    };
    const bool is_observed =
        c10::impl::TorchDispatchModeTLS::any_modes_set() ||
        c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerBackMode) ||
        !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastPrivateUse1);
    return !is_observed && is_plain_float(input_) && are_plain(states_) && are_plain(parameters_) &&
           input_.dim() == (is_packed() ? 2 : 3) && layers_ > 0 &&
           count_of(states_) == blocks_.state &&
           count_of(parameters_) == layers_ * directions_ * per_direction_ &&
           (!is_packed() || has_valid_batch_sizes()) && has_fitting_shapes();
  }

  Tensors run() {
    Tensor x = batch_first_ ? input_.transpose(0, 1) : input_;
    find_active_rows(x);
    const Tensor states = at::cat(states_, 2);
    Tensors finals;
    for (int64_t layer = 0; layer < layers_; ++layer) {
      if (layer > 0) x = at::dropout(x, dropout_, true);
      Tensors outputs;
      for (int direction = 0; direction < directions_; ++direction) {
        const int64_t index = layer * directions_ + direction;
        auto [output, last] = run_direction(x, index, states[index], direction == 1);
        outputs.push_back(std::move(output));
        finals.push_back(std::move(last));
      }
      x = directions_ == 1 ? outputs[0] : at::cat(outputs, -1);
    }
    Tensors results{batch_first_ ? x.transpose(0, 1) : x};
    for (const Tensor& part : at::stack(finals).chunk(blocks_.state, 2)) {
      results.push_back(part.clone(at::MemoryFormat::Contiguous));
    }
    return results;
  }

 private:
  bool is_packed() const { return batch_sizes_.defined(); }

  bool has_valid_batch_sizes() const {
    if (!batch_sizes_.is_cpu() || batch_sizes_.scalar_type() != c10::kLong ||
        batch_sizes_.dim() != 1 || !batch_sizes_.is_contiguous() || batch_sizes_.numel() == 0) {
      return false;
    }
    const ArrayRef<int64_t> sizes(batch_sizes_.const_data_ptr<int64_t>(), batch_sizes_.numel());
    return std::ranges::is_sorted(sizes, std::greater()) && sizes.back() > 0 &&
           std::reduce(sizes.begin(), sizes.end()) == input_.size(0);
  }

  bool has_fitting_shapes() const {
    if (parameters_[1].dim() != 2) return false;
    const Shape input = shape_of(input_);
    const Size width = shape_of(parameters_[1])[1];
    const Size gates = width * blocks_.gates;
    const Size batch =
        is_packed() ? Size(*batch_sizes_.const_data_ptr<int64_t>()) : input[batch_first_ ? 0 : 1];
    bool fits = width.is_static() && width != 0;
    for (const Tensor& state : states_) {
      fits &= shape_of(state) == Shape{layers_ * directions_, batch, width};
    }
    for (int i = 0; i < count_of(parameters_); ++i) {
      const Size features = i < directions_ * per_direction_ ? input.back() : width * directions_;
      const Shape wanted[] = {{gates, features}, {gates, width}, {gates}, {gates}};
      fits &= shape_of(parameters_[i]) == wanted[i % per_direction_];
    }
    return fits;
  }

  void find_active_rows(const Tensor& x) {
    if (!is_packed()) {
      const Size steps = shape_of(x)[0];
      with_graph([&] {
        expect(is_less(0, steps), ErrorKind::Runtime,
               "Expected sequence length to be larger than 0 in RNN");
      });
      active_ = x.new_full_symint({x.sym_size(0)}, x.sym_size(1), x.options().dtype(c10::kLong));
      return;
    }
    active_ = batch_sizes_.to(x.device());
    const Tensor is_present =
        row_numbers(*batch_sizes_.const_data_ptr<int64_t>()).lt(batch_sizes_.unsqueeze(1));
    // An absent step reads its neighbour's gates, and ignores them.
    packed_rows_ = is_present.flatten().cumsum(0).sub(1).view(is_present.sizes());
    padded_rows_ = is_present.flatten().nonzero().flatten();
  }

  std::pair<Tensor, Tensor> run_direction(const Tensor& x, int64_t index, const Tensor& state,
                                          bool backwards) const {
    const Tensor* own = &parameters_[index * per_direction_];
    const bool has_biases = per_direction_ == 4;
    const auto in_order = [&](const Tensor& steps) { return backwards ? steps.flip(0) : steps; };
    const Tensor gates = at::linear(x, own[0], has_biases ? own[2] : Tensor());
    const auto [outputs, last] = run_recurrence(
        mode_, is_packed() ? rows_at(gates, in_order(packed_rows_)) : in_order(gates), own[1],
        has_biases ? own[3] : own[1].new_zeros({own[1].size(0)}), state, in_order(active_));
    const Tensor ordered = in_order(outputs);
    return {is_packed() ? rows_at(ordered.flatten(0, 1), padded_rows_) : ordered, last};
  }

  RnnMode mode_;
  RnnBlocks blocks_;
  Tensor input_;
  Tensor batch_sizes_;
  Tensors states_;
  Tensors parameters_;
  int per_direction_;
  int64_t layers_;
  double dropout_;
  int directions_;
  bool batch_first_;

  Tensor active_;
  // On the CPU: for each time in each sequence its packed row, and the reverse.
  Tensor packed_rows_;
  Tensor padded_rows_;
};

template <RnnMode Kind>
void recurrent_layers(const c10::OperatorHandle& op, std::vector<c10::IValue>* stack) {
  const size_t count = op.schema().arguments().size();
  RecurrentCall call(Kind, op.schema(), ArrayRef<c10::IValue>(*stack).take_back(count));
  if (!call.is_usual()) {
    return op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
  }
  const Tensors results = call.run();
  torch::jit::drop(*stack, count);
  stack->insert(stack->end(), results.begin(), results.end());
}

template <RnnMode Kind>
void register_layers(torch::Library& library, const std::string& name) {
  for (const char* overload : {".input", ".data"}) {
    library.impl((name + overload).c_str(),
                 torch::CppFunction::makeFromBoxedFunction<recurrent_layers<Kind>>());
  }
}

}  // namespace

void register_sequence_composites(torch::Library& library) {
  library.impl("_pack_padded_sequence", TORCH_FN(pack));
  library.impl("_pad_packed_sequence", TORCH_FN(unpack));
  library.impl("pad_sequence", TORCH_FN(pad_sequences));
  register_layers<RnnMode::Tanh>(library, "rnn_tanh");
  register_layers<RnnMode::Relu>(library, "rnn_relu");
  register_layers<RnnMode::Lstm>(library, "lstm");
  register_layers<RnnMode::Gru>(library, "gru");
}

}  // namespace bellows
