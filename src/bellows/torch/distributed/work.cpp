#include "bellows/torch/distributed/work.h"

#include <pybind11/pybind11.h>
#include <torch/csrc/autograd/engine.h>

#include <algorithm>

#include "bellows/torch/distributed/background.h"

namespace bellows {
namespace {

using FuturePtr = c10::intrusive_ptr<c10::ivalue::Future>;

struct Reason {
  std::string message;
  /// The back end turned down the arguments, before it wrote anything.
  bool is_refusal = false;
};

Reason reason_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const c10::DistError& failure) {
    return {failure.what_without_backtrace()};
  } catch (const c10::Error& refusal) {
    return {refusal.msg(), true};
  } catch (const std::invalid_argument& refusal) {
    return {refusal.what(), true};
  } catch (const std::exception& failure) {
    return {failure.what()};
  } catch (...) {
    return {"an unknown error"};
  }
}

template <typename Call>
std::exception_ptr error_from(const Call& call) {
  try {
    call();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

class DeviceWork final : public c10d::Work {
 public:
  DeviceWork(WorkPtr on_host, std::shared_ptr<Completion> completion,
             std::vector<at::Tensor> results)
      : Work(-1, on_host ? on_host->retrieveOpType() : c10d::OpType::UNKNOWN),
        on_host_(std::move(on_host)),
        completion_(std::move(completion)),
        results_(std::move(results)) {
    if (completion_->has_ended()) on_host_.reset();
  }

  bool isCompleted() override { return completion_->has_ended(); }
  bool isSuccess() const override { return !exception(); }
  std::exception_ptr exception() const override { return completion_->error(); }
  std::vector<at::Tensor> result() override { return results_; }

  bool wait(std::chrono::milliseconds timeout) override {
    completion_->wait_and_raise(timeout);
    // It shares the inputs' buffers, so no execution could update them in place.
    const WorkPtr released = [&] {
      const std::lock_guard lock(mutex_);
      return std::move(on_host_);
    }();
    synchronize();
    return true;
  }

  FuturePtr getFuture() override {
    std::call_once(has_future_, [&] { future_ = make_future(); });
    return future_;
  }

 private:
  FuturePtr make_future() {
    auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    const bool are_lazy =
        !results_.empty() && std::ranges::all_of(results_, &at::Tensor::is_privateuseone);
    if (are_lazy && torch::autograd::get_current_graph_task_id() >= 0) {
      // As with NCCL, callbacks run at once, since all they do is queue work. So DDP's hooks record
      // the same graphs, and start their collectives in the same order, whichever rank is faster.
      // The end of backward waits instead, so that an error comes before the optimizer steps.
      torch::autograd::Engine::get_default_engine().queue_callback(
          [completion = completion_] { completion->wait_and_raise(); });
      future->markCompleted(results_);
      return future;
    }
    auto complete = [future, completion = completion_, results = results_] {
      const auto error = error_from([&] { completion->wait_and_raise(); });
      error ? future->setErrorIfNeeded(error) : future->markCompleted(results);
    };
    if (completion_->has_ended()) {
      complete();
    } else {
      // Not on Gloo's few threads: a callback may need a collective that is queued for them.
      run_in_background([completion = completion_] { completion->wait(); }, std::move(complete));
    }
    return future;
  }

  WorkPtr on_host_;
  const std::shared_ptr<Completion> completion_;
  const std::vector<at::Tensor> results_;
  std::once_flag has_future_;
  FuturePtr future_;
};

// Null for the collectives that Gloo composes of others, which end only inside `wait`.
FuturePtr future_of(const WorkPtr& work) {
  try {
    return work->getFuture();
  } catch (const c10::Error&) {
    return {};
  }
}

}  // namespace

void Completion::end(std::exception_ptr error) {
  {
    const std::lock_guard lock(mutex_);
    error_ = std::move(error);
    has_ended_ = true;
  }
  ended_.notify_all();
}

void Completion::end_with(c10d::Work& on_host) {
  end(error_from([&] { on_host.wait(); }));
}

std::exception_ptr Completion::error() const {
  const std::lock_guard lock(mutex_);
  return error_;
}

void Completion::wait_and_raise(std::chrono::milliseconds timeout) {
  if (timeout != kNoTimeout) {
    std::unique_lock lock(mutex_);
    TORCH_CHECK(ended_.wait_for(lock, timeout, [&] { return has_ended_; }), "Operation timed out!");
  }
  wait_unlocked();
  const std::lock_guard lock(mutex_);
  was_raised_ = true;
  if (error_) std::rethrow_exception(error_);
}

bool Completion::has_ended() const {
  const std::lock_guard lock(mutex_);
  return has_ended_;
}

bool Completion::is_awaited() const {
  const std::lock_guard lock(mutex_);
  return is_awaited_;
}

void Completion::wait() {
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [&] { return has_ended_; });
  is_awaited_ = true;
}

void Completion::wait_unlocked() {
  std::optional<pybind11::gil_scoped_release> released;
  if (!has_ended() && Py_IsInitialized() && PyGILState_Check()) released.emplace();
  wait();
}

std::optional<Error> Completion::failure() const {
  const std::lock_guard lock(mutex_);
  if (!error_) return std::nullopt;
  const auto [message, is_refusal] = reason_of(error_);
  // A program may catch that, and try another collective on the same tensor.
  if (is_refusal && was_raised_) return std::nullopt;
  return Error(ErrorKind::Runtime, text("a tensor has no value, since the collective ", name_,
                                        " that was writing it failed: ", message));
}

void follow(const WorkPtr& on_host, const std::shared_ptr<Completion>& completion) {
  if (const FuturePtr future = future_of(on_host)) {
    future->addCallback(
        [completion](c10::ivalue::Future& ended) { completion->end(ended.exception_ptr()); });
    return;
  }
  run_in_background([on_host, completion] { completion->end_with(*on_host); }, [] {});
}

WorkPtr device_work(WorkPtr on_host, std::shared_ptr<Completion> completion,
                    std::vector<at::Tensor> results) {
  return c10::make_intrusive<DeviceWork>(std::move(on_host), std::move(completion),
                                         std::move(results));
}

}  // namespace bellows
