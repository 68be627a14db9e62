#include "bellows/torch/distributed/collectives.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/custom_class.h>

#include <algorithm>

#include "bellows/torch/distributed/lent_memory.h"
#include "bellows/torch/distributed/socket_threads.h"
#include "bellows/torch/distributed/work.h"
#include "bellows/torch/host/host_tensors.h"
#include "bellows/torch/host/sparse.h"
#include "bellows/torch/tensor/boxed.h"

namespace bellows {
namespace {

using c10::IValue;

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

/// One call of a collective, whose arguments lie on top of the stack.
class Collective {
 public:
  Collective(const c10::OperatorHandle& op, Stack& stack)
      : op_(op), stack_(stack), first_(stack.size() - op.schema().arguments().size()) {
    const c10::FunctionSchema& schema = op.schema();
    for (size_t i = 0; i < schema.arguments().size(); ++i) {
      const c10::Argument& argument = schema.arguments()[i];
      const bool writes = is_written(schema, argument);
      if (argument.name() == "async_op") is_async_ = stack[first_ + i].toBool();
      if (argument.name() == "process_group") calm_socket_threads(stack[first_ + i]);
      with_tensors(stack[first_ + i], [&](const at::Tensor& tensor) {
        if (tensor.is_privateuseone()) uses_.push_back({tensor, writes});
        if (writes) results_.push_back(tensor);
        return tensor;
      });
    }
  }

  void run() {
    const auto completion = std::make_shared<Completion>(op_.schema().name());
    const bool has_sparse = std::ranges::any_of(uses_, is_sparse, &Use::tensor);
    WorkPtr work;
    try {
      work = has_sparse ? run_to_end(*completion) : start(completion);
    } catch (...) {
      // Nothing was started, so the tensors are as they were.
      completion->end();
      throw;
    }
    // A send only reads, and the device overwrites no memory that something else holds.
    if (op_.schema().returns().empty() || is_send()) return;
    if (!is_async_) completion->wait_and_raise();
    stack_.back() = device_work(std::move(work), completion, std::move(results_));
  }

 private:
  struct Use {
    at::Tensor tensor;
    bool is_written;
  };

  bool is_send() const { return op_.schema().name() == "c10d::send"; }
  std::string cause() const { return "a collective needed its tensors: " + op_.schema().name(); }

  WorkPtr call_on_host(const std::function<at::Tensor(const at::Tensor&)>& on_host) {
    // What is returned beside the work is always the first argument.
    IValue first_argument = stack_[first_];
    for (size_t i = first_; i < stack_.size(); ++i) {
      stack_[i] = with_tensors(stack_[i], [&](const at::Tensor& tensor) {
        return tensor.is_privateuseone() ? on_host(tensor) : tensor;
      });
    }
    op_.callBoxed(stack_);
    if (op_.schema().returns().size() == 2) stack_[first_] = std::move(first_argument);
    return op_.schema().returns().empty() ? WorkPtr() : stack_.back().toCustomClass<c10d::Work>();
  }

  WorkPtr start(const std::shared_ptr<Completion>& completion) {
    LentMemory memory;
    for (const auto& [tensor, is_written] : uses_) memory.add(tensor, is_written);
    const HostTensors tensors = memory.lend(is_send() ? nullptr : completion, cause());
    WorkPtr work = call_on_host([&](const at::Tensor& tensor) { return tensors.on_host(tensor); });
    if (!work || is_send()) {
      completion->end();
    } else if (is_async_) {
      follow(work, completion);
    } else {
      completion->end_with(*work);
    }
    return work;
  }

  // A sparse result has new parts, whose sizes are known only at the end.
  WorkPtr run_to_end(Completion& completion) {
    HostTensors tensors;
    for (const auto& [tensor, is_written] : uses_) tensors.add(tensor, is_written);
    tensors.compute(cause());
    std::vector<at::Tensor> on_host;
    WorkPtr work = call_on_host(
        [&](const at::Tensor& tensor) { return on_host.emplace_back(tensors.on_host(tensor)); });
    if (work) work->wait();
    for (size_t i = 0; i < uses_.size(); ++i) {
      if (uses_[i].is_written) tensors.write_back(uses_[i].tensor, on_host[i]);
    }
    completion.end();
    return work;
  }

  const c10::OperatorHandle& op_;
  Stack& stack_;
  const size_t first_;
  std::vector<Use> uses_;
  std::vector<at::Tensor> results_;
  bool is_async_ = true;
};

void run_collective(const c10::OperatorHandle& op, Stack* stack) { Collective(op, *stack).run(); }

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
    if (op.hasKernelForDispatchKey(c10::DispatchKey::SparseCPU)) {
      register_kernel(name, c10::DispatchKey::SparsePrivateUse1, kernel);
    }
    register_kernel(name, c10::DispatchKey::PrivateUse1, std::move(kernel));
  });
}

}  // namespace bellows
