#include "bellows/torch/distributed/collectives.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/custom_class.h>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "bellows/torch/host/host_tensors.h"
#include "bellows/torch/tensor/boxed.h"

namespace bellows {
namespace {

using c10::IValue;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;

// Lists may be nested, and are rebuilt, since the caller still owns them.
IValue with_tensors(const IValue& value,
                    const std::function<at::Tensor(const at::Tensor&)>& change) {
  if (value.isTensor()) return value.toTensor().defined() ? change(value.toTensor()) : value;
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const IValue& element : value.toListRef()) list.push_back(with_tensors(element, change));
  return list;
}

// These schemas have no alias annotations, so their names must tell.
bool is_written(const c10::FunctionSchema& schema, const c10::Argument& argument) {
  return schema.name() != "c10d::send" &&
         (argument.name() == "tensors" || argument.name().starts_with("output"));
}

// Its results are the device's tensors, where the back end's own work would give the host's.
class FinishedWork final : public c10d::Work {
 public:
  FinishedWork(c10d::OpType type, std::vector<at::Tensor> results)
      : Work(-1, type), results_(std::move(results)) {
    finish();
  }

  std::vector<at::Tensor> result() override { return results_; }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    future->markCompleted(results_);
    return future;
  }

 private:
  std::vector<at::Tensor> results_;
};

// A receive must return at once, or two ranks that both start with one would wait for ever. Other
// parts of its storage may be used meanwhile, so it fills new memory, which `wait` hands over.
class Receive final : public c10d::Work {
 public:
  Receive(WorkPtr transfer, std::vector<at::Tensor> buffers, std::vector<at::Tensor> targets)
      : Work(-1, c10d::OpType::RECV),
        transfer_(std::move(transfer)),
        buffers_(std::move(buffers)),
        targets_(std::move(targets)) {}

  bool wait(std::chrono::milliseconds timeout) override {
    if (!transfer_) return true;
    if (!transfer_->wait(timeout)) return false;
    source_ = transfer_->sourceRank();
    transfer_.reset();
    const c10::impl::ExcludeDispatchKeyGuard below_autograd(
        c10::autograd_dispatch_keyset_with_ADInplaceOrView);
    for (size_t i = 0; i < targets_.size(); ++i) {
      targets_[i].copy_(HostTensors().on_device(std::move(buffers_[i])));
    }
    finish();
    return true;
  }

  int sourceRank() const override { return transfer_ ? transfer_->sourceRank() : source_; }
  std::vector<at::Tensor> result() override { return targets_; }
  void abort() override {
    if (transfer_) transfer_->abort();
  }

 private:
  WorkPtr transfer_;
  std::vector<at::Tensor> buffers_;
  std::vector<at::Tensor> targets_;
  int source_ = -1;
};

void run_receive(const c10::OperatorHandle& op, Stack* stack) {
  IValue& tensors = *(stack->end() - static_cast<ptrdiff_t>(op.schema().arguments().size()));
  std::vector<at::Tensor> targets = tensors.toTensorVector();
  std::vector<at::Tensor> buffers;
  buffers.reserve(targets.size());
  for (const at::Tensor& target : targets) {
    buffers.push_back(at::empty(target.sizes(), target.options().device(c10::kCPU)));
  }
  tensors = buffers;
  op.callBoxed(stack);
  stack->back() = WorkPtr(c10::make_intrusive<Receive>(stack->back().toCustomClass<c10d::Work>(),
                                                       std::move(buffers), std::move(targets)));
}

void run_collective(const c10::OperatorHandle& op, Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const size_t first = stack->size() - schema.arguments().size();
  HostTensors tensors;
  std::vector<at::Tensor> written;
  for (size_t i = first; i < stack->size(); ++i) {
    const bool writes = is_written(schema, schema.arguments()[i - first]);
    with_tensors((*stack)[i], [&](const at::Tensor& tensor) {
      if (tensor.is_privateuseone()) tensors.add(tensor, writes);
      if (writes) written.push_back(tensor);
      return tensor;
    });
  }
  tensors.compute("a collective needed its tensors: " + schema.name());

  // What is returned beside the work is always the first argument.
  IValue first_argument = (*stack)[first];
  for (size_t i = first; i < stack->size(); ++i) {
    (*stack)[i] = with_tensors((*stack)[i], [&](const at::Tensor& tensor) {
      return tensor.is_privateuseone() ? tensors.on_host(tensor) : tensor;
    });
  }
  op.callBoxed(stack);
  if (schema.returns().size() == 2) (*stack)[first] = std::move(first_argument);

  // A send only reads, and the device overwrites no memory that something else holds.
  if (schema.returns().empty() || schema.name() == "c10d::send") return;
  // The graph takes computed memory to be constant, so the writing must end before it goes on.
  const WorkPtr work = stack->back().toCustomClass<c10d::Work>();
  if (work) work->wait();
  const c10d::OpType type = work ? work->retrieveOpType() : c10d::OpType::UNKNOWN;
  stack->back() = WorkPtr(c10::make_intrusive<FinishedWork>(type, std::move(written)));
}

class Silence final : public c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

}  // namespace

void register_collectives() {
  // PyTorch warns that these replace its own kernels, which would hand Gloo a device's pointers.
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard silenced(&silence);
  for_each_operator([](const c10::OperatorHandle& op) {
    const c10::OperatorName& name = op.operator_name();
    if (!name.name.starts_with("c10d::")) return;
    auto kernel = name.name.starts_with("c10d::recv_")
                      ? c10::KernelFunction::makeFromBoxedFunction<run_receive>()
                      : c10::KernelFunction::makeFromBoxedFunction<run_collective>();
    register_kernel(name, c10::DispatchKey::PrivateUse1, std::move(kernel));
  });
}

}  // namespace bellows
