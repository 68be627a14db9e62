#include "bellows/torch/replay/capture.h"

#include <algorithm>
#include <bit>

#include "bellows/ir/graph/builder.h"
#include "bellows/runtime/execution/arrival.h"
#include "bellows/runtime/execution/execute.h"
#include "bellows/runtime/execution/step_boundary.h"
#include "bellows/support/prefetch.h"
#include "bellows/torch/replay/counters.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/storage.h"
#include "bellows/torch/tensor/sym_nodes.h"
#include "bellows/torch/tensor/tensor.h"
#include "bellows/torch/tensor/thread_state.h"

namespace bellows {
namespace {

constexpr std::string_view kCause = "a captured function needed its arguments";

const c10::StorageImpl* address_of(const WeakStorage& storage) {
  return storage._unsafe_get_target();
}

/// A call that a capture serves.
struct Match {
  Signature signature;
  std::vector<Bits> formulas;
};

bool read_patterns(const Capture& capture, const Signature& signature, std::vector<Bits>& given) {
  for (size_t i = 0; i < capture.patterns.size(); ++i) {
    const auto [position, value] = capture.patterns[i];
    const int64_t number = signature.numbers[i];
    if (position == count_of(given)) given.push_back(number);
    if (number != (position < 0 ? value : static_cast<int64_t>(given[position]))) return false;
  }
  return true;
}

// Each step from a storage to its elements is a miss in the cache. Taken for all at once, they
// overlap.
void prefetch_state(const Capture& capture) {
  for (const Capture::State& state : capture.state) prefetch(address_of(state.storage));
  SmallVector<const Cell*, 256> cells;
  for (const Capture::State& state : capture.state) {
    if (state.storage.expired()) continue;
    prefetch(cells.emplace_back(&untraced_cell_of(*address_of(state.storage))));
  }
  for (const Cell* cell : cells) {
    if (cell->value()) prefetch(cell->value().get());
  }
}

bool has_its_state(const Capture& capture, const Signature& signature) {
  prefetch_state(capture);
  return std::ranges::all_of(capture.state, [&](const Capture::State& state) {
    const c10::StorageImpl* storage = address_of(state.storage);
    return !state.storage.expired() && !signature.has_base(*storage) &&
           bytes_of(*storage).known() == product(state.shape).constant() * byte_size(state.dtype);
  });
}

std::optional<Match> match(const Capture& capture, CallInputs inputs) {
  Match result;
  Signature& signature = result.signature;
  const auto add = [&](const Leaf& leaf) { return signature.add(leaf); };
  if (!std::ranges::all_of(inputs.leaves, add) || !add_gradients(signature, capture.host) ||
      signature.form != capture.form) {
    return std::nullopt;
  }
  std::vector<Bits> given;
  if (!read_patterns(capture, signature, given) || !has_its_state(capture, signature)) {
    return std::nullopt;
  }
  for (const double variable : inputs.variables) given.push_back(std::bit_cast<Bits>(variable));
  for (const at::Tensor& counter : capture.host.counters) {
    given.push_back(std::bit_cast<Bits>(read_counter(counter)));
  }
  for (const auto& [generator, count] : capture.draws) {
    given.insert(given.end(), {generator->current_seed(), generator->get_offset()});
  }
  auto formulas = capture.replay->formulas.evaluate(given);
  if (!formulas) return std::nullopt;
  result.formulas = std::move(*formulas);
  return result;
}

bool has_pinned_bases(const Capture& capture, const Signature& signature) {
  for (size_t i = 0; i < capture.pinned_bases.size(); ++i) {
    const WeakStorage& pinned = capture.pinned_bases[i];
    if (address_of(pinned) && address_of(pinned) != signature.bases[i].storage) return false;
  }
  return true;
}

c10::Storage shared(const c10::StorageImpl* storage) {
  return c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(const_cast<c10::StorageImpl*>(storage));
}

/// Makes tensors and numbers of what an instance has left. It copies storages, so it takes the
/// graph's lock for each.
class ResultMaker {
 public:
  ResultMaker(const Capture& capture, Instance& instance, ArrayRef<c10::Storage> sources)
      : capture_(capture),
        instance_(instance),
        sources_(sources),
        storages_(capture.storage_bytes.size()) {}

  std::vector<Returned> make(ArrayRef<ResultPlan> plans) {
    std::vector<Returned> results;
    results.reserve(plans.size());
    for (const ResultPlan& plan : plans) {
      results.push_back(plan.kind == ResultPlan::Repeat ? results[plan.index] : make(plan));
    }
    return results;
  }

 private:
  Returned make(const ResultPlan& plan) {
    switch (plan.kind) {
      case ResultPlan::Leaf:
        return SameLeaf{plan.index};
      case ResultPlan::SourceView:
        return view(plan, sources_[plan.index]);
      case ResultPlan::NewView:
        return view(plan, new_storage_at(plan.index));
      case ResultPlan::Integer:
      case ResultPlan::Condition:
        return with_graph([&] {
          return number_node(instance_.size(plan.index), plan.kind == ResultPlan::Condition);
        });
      case ResultPlan::Real:
        return std::bit_cast<double>(instance_.formula(plan.index));
      default:
        return at::Tensor();
    }
  }

  const c10::Storage& new_storage_at(int index) {
    if (storages_[index]) return storages_[index];
    storages_[index] = with_graph([&] {
      c10::Storage storage = new_storage(instance_.size(capture_.storage_bytes[index]));
      if (const Value value = instance_.value(index)) {
        cell_of(*storage.unsafeGetStorageImpl()).write(value);
      }
      return storage;
    });
    return storages_[index];
  }

  at::Tensor view(const ResultPlan& plan, c10::Storage storage) {
    return with_graph([&] {
      Geometry geometry;
      for (int dim = 0; dim < plan.rank; ++dim) {
        geometry.sizes.push_back(instance_.size(plan.first_size + dim));
        geometry.strides.push_back(instance_.size(plan.first_size + plan.rank + dim));
      }
      geometry.offset = instance_.size(plan.first_size + 2 * plan.rank);
      return tensor_over(std::move(storage), c10::scalarTypeToTypeMeta(plan.dtype), geometry);
    });
  }

  const Capture& capture_;
  Instance& instance_;
  ArrayRef<c10::Storage> sources_;
  std::vector<c10::Storage> storages_;
};

struct UnderGraphLock {
  void operator()(Instance* instance) const {
    const GraphLock lock;
    delete instance;
  }
};

/// One replay, from a call that fits to its results.
class Replayer {
 public:
  Replayer(const std::shared_ptr<const Capture>& capture, CallInputs inputs, Match match)
      : capture_(*capture), owner_(capture), inputs_(inputs), match_(std::move(match)) {
    sources_.reserve(capture_.is_read.size());
    for (const Signature::Base& base : match_.signature.bases)
      sources_.push_back(shared(base.storage));
    for (const Capture::State& state : capture_.state) {
      sources_.push_back(shared(address_of(state.storage)));
    }
  }

  Replayed run(bool is_lazy) {
    drop_replaced_gradients();
    std::unique_ptr<Instance, UnderGraphLock> instance;
    const bool has_run = with_graph([&] {
      instance.reset(
          new Instance(capture_.replay, std::move(match_.formulas), ready_cells(is_lazy)));
      if (is_lazy) instance->record();
      if (!is_lazy && !instance->run()) return false;
      for (const auto& [generator, count] : capture_.draws) {
        generator->set_offset(generator->get_offset() + count);
      }
      return true;
    });
    if (!has_run) return {Replayed::Stopped};

    bump_versions();
    Replayed replayed{Replayed::Done,
                      ResultMaker(capture_, *instance, sources_).make(capture_.results)};
    store_host_state(replayed.results);
    if (!capture_.replay->gradients.empty()) {
      with_graph([&] { instance->keep_only_for_backward(); });
      replayed.backward =
          std::make_shared<PendingBackward>(owner_, std::unique_ptr<Instance>(instance.release()));
    }
    instance.reset();
    if (is_lazy)
      with_graph(
          [&] { note_operator(capture_.replay->formulas.id(), count_of(capture_.replay->order)); });
    return replayed;
  }

 private:
  int first_gradient() const {
    return count_of(capture_.results) - count_of(capture_.host.counters) -
           count_of(capture_.host.parameters);
  }

  bool is_written(int source) const {
    return capture_.replay->writes[source].kind != Replay::Place::Nowhere;
  }

  // `zero_grad()` frees them before the step needs its memory, and so must a replay.
  void drop_replaced_gradients() {
    for (int i = 0; i < count_of(capture_.host.parameters); ++i) {
      const int base = match_.signature.views[count_of(inputs_.leaves) + i].base;
      if (base < 0 || capture_.is_read[base] || is_written(base)) continue;
      sources_[base] = {};
      capture_.host.parameters[i].mutable_grad().reset();
    }
  }

  std::vector<Cell*> ready_cells(bool is_lazy) {
    const Signature& signature = match_.signature;
    const Shape numbers(signature.numbers.begin(), signature.numbers.end());
    std::vector<Cell*> cells(sources_.size());
    SmallVector<Value> pending;
    for (int i = 0; i < count_of(sources_); ++i) {
      if (!sources_[i]) continue;
      const c10::StorageImpl& storage = *sources_[i].unsafeGetStorageImpl();
      cells[i] = &cell_of(storage);
      if (!capture_.is_read[i]) continue;
      if (!is_lazy && cells[i]->value() && Arrival::of(*cells[i]->value().get())) {
        compute_storages({&storage}, kCause);
      }
      if (i < count_of(signature.bases)) {
        conform(storage, signature.bases[i].dtype, signature.shape_of(signature.bases[i], numbers));
      } else {
        const Capture::State& state = capture_.state[i - count_of(signature.bases)];
        conform(storage, state.dtype, state.shape);
      }
      if (!cells[i]->value()->is_computed()) pending.push_back(cells[i]->value());
    }
    if (is_lazy) return cells;
    end_step(kCause, pending);
    compute(pending, kCause);
    return cells;
  }

  // Autograd refuses a saved tensor that has changed since.
  void bump_versions() const {
    const auto bump = [](const at::Tensor& tensor) {
      if (!tensor.is_inference()) impl_of(tensor).bump_version();
    };
    for (size_t i = 0; i < inputs_.leaves.size(); ++i) {
      const int base = match_.signature.views[i].base;
      if (base >= 0 && is_written(base)) bump(*std::get<const at::Tensor*>(inputs_.leaves[i]));
    }
    for (const int i : capture_.written_parameters) bump(capture_.host.parameters[i]);
  }

  void store_host_state(std::vector<Returned>& results) const {
    const auto& [parameters, counters] = capture_.host;
    // Any result may be a gradient that the call found, so these are looked up before one is set.
    const int leaves = count_of(inputs_.leaves);
    for (int i = 0; i < count_of(results); ++i) {
      const auto* same = std::get_if<SameLeaf>(&results[i]);
      if (same && same->position >= leaves) {
        results[i] = parameters[same->position - leaves].grad();
      } else if (same && i >= first_gradient()) {
        results[i] = *std::get<const at::Tensor*>(inputs_.leaves[same->position]);
      }
    }
    Returned* next = results.data() + first_gradient();
    for (const at::Tensor& parameter : parameters) {
      parameter.mutable_grad() = std::get<at::Tensor>(std::move(*next++));
    }
    for (const at::Tensor& counter : counters) write_counter(counter, std::get<double>(*next++));
    results.resize(first_gradient());
  }

  const Capture& capture_;
  std::shared_ptr<const Capture> owner_;
  CallInputs inputs_;
  Match match_;
  std::vector<c10::Storage> sources_;
};

}  // namespace

bool add_gradients(Signature& signature, const HostState& host) {
  return std::ranges::all_of(host.parameters, [&](const at::Tensor& parameter) {
    return signature.add(&parameter.mutable_grad());
  });
}

void conform(const c10::StorageImpl& storage, DType dtype, ArrayRef<Size> shape) {
  Cell& cell = cell_of(storage);
  const Value& value = cell.value();
  if (value && !value->error && value.dtype() == dtype && surely_equal(value.shape(), shape))
    return;
  cell.write(reshape(contents_of(storage, dtype), shape));
}

void settle_counts(ArrayRef<Leaf> leaves) {
  const auto has_count = [](const Leaf& leaf) {
    const auto* const* tensor = std::get_if<const at::Tensor*>(&leaf);
    return tensor && symbolic_geometry(impl_of(**tensor));
  };
  if (std::ranges::any_of(leaves, has_count)) with_graph([] { end_step(kCause); });
}

bool fits(const Capture& capture, CallInputs inputs) {
  settle_counts(inputs.leaves);
  return with_graph([&] { return match(capture, inputs).has_value(); });
}

std::optional<std::string> confirm(Capture& capture, const Capture& later) {
  const auto storage_in = [](const Capture::State& state) { return address_of(state.storage); };
  if (!std::ranges::equal(capture.state, later.state, {}, storage_in, storage_in)) {
    return "it reads other tensors at each call";
  }
  if (auto why = with_graph([&] { return difference(*capture.replay, *later.replay); })) return why;
  if (capture.results != later.results || capture.draws != later.draws ||
      capture.patterns != later.patterns) {
    return "its results differ in kind from call to call";
  }
  for (size_t i = 0; i < capture.pinned_bases.size(); ++i) {
    WeakStorage& pinned = capture.pinned_bases[i];
    if (address_of(pinned) != address_of(later.pinned_bases[i])) pinned.reset();
  }
  return std::nullopt;
}

PendingBackward::~PendingBackward() {
  const GraphLock lock;
  instance_.reset();
}

std::vector<Returned> PendingBackward::record(ArrayRef<at::Tensor> gradients) {
  prepare_thread();
  with_graph([&] {
    SmallVector<Value> values;
    for (const at::Tensor& gradient : gradients) values.push_back(read(impl_of(gradient)));
    instance_->record_backward(values);
  });
  auto results = ResultMaker(*capture_, *instance_, {}).make(capture_->input_gradients);
  with_graph([&] { instance_->keep_only_for_backward(); });
  return results;
}

Replayed replay(const std::shared_ptr<const Capture>& capture, CallInputs inputs, bool is_lazy) {
  prepare_thread();
  if (!is_lazy) settle_counts(inputs.leaves);
  auto found = with_graph([&] { return match(*capture, inputs); });
  if (!found || !has_pinned_bases(*capture, found->signature)) return {Replayed::DoesNotFit};
  return Replayer(capture, inputs, std::move(*found)).run(is_lazy);
}

}  // namespace bellows
