#include "bellows/torch/replay/tracer.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <bit>

#include "bellows/ir/graph/builder.h"
#include "bellows/ir/graph/given.h"
#include "bellows/runtime/execution/execute.h"
#include "bellows/runtime/execution/failures.h"
#include "bellows/runtime/execution/linearize.h"
#include "bellows/runtime/execution/step_boundary.h"
#include "bellows/runtime/runtime.h"
#include "bellows/torch/replay/counters.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/storage.h"
#include "bellows/torch/tensor/sym_nodes.h"
#include "bellows/torch/tensor/tensor.h"
#include "bellows/torch/tensor/thread_state.h"

namespace bellows {
namespace {

using Role = Signature::Role;

constexpr std::string_view kTracingCause = "a captured function was about to be traced";
// Positions along a size within this are 32-bit, and products of two sizes cannot overflow.
constexpr int64_t kLargestSymbol = std::numeric_limits<int32_t>::max();

bool is_tracing(int thread) {
  return std::ranges::any_of(Trace::all_active(),
                             [&](const Trace* trace) { return trace->thread() == thread; });
}

// Even what costs nothing to leave pending, since a source must be an Input.
void compute_all_cells() {
  std::vector<Value> values;
  runtime().cells.for_each_pending([&](Cell& cell) {
    const bool is_free = is_trivial(*cell.value().get()) && !is_tracing(cell.writer());
    if (cell.writer() == current_thread() || is_free) values.push_back(cell.value());
  });
  std::ranges::sort(values, {}, [](const Value& value) { return value->sequence; });
  end_step(kTracingCause, values);
}

bool add_all(Signature& signature, ArrayRef<Leaf> leaves) {
  return std::ranges::all_of(leaves, [&](const Leaf& leaf) { return signature.add(leaf); });
}

// A size of 0 or 1 takes other paths, and so does a negative index.
std::optional<Range> range_for(int64_t number, bool is_size) {
  const Range range = is_size      ? Range{2, kLargestSymbol}
                      : number < 0 ? Range{-kLargestSymbol, -1}
                                   : Range{0, kLargestSymbol};
  return number < range.low || number > range.high ? std::nullopt : std::optional(range);
}

Size guarded_symbol(Formulas& formulas, int64_t number, Range range) {
  const int formula = formulas.given(number);
  // Within the range, min(number, low) is `low`, and max(number, high) is `high`.
  for (const auto& [kind, end] :
       {std::pair(SizeTerm::Min, range.low), {SizeTerm::Max, range.high}}) {
    formulas.guarded_value(formulas.add({Formula::SizeStep, formula, formulas.literal(end), kind}));
  }
  return given_size(formulas, formula, range);
}

/// Works out how a replay makes what the call has left behind.
class ResultPlanner {
 public:
  ResultPlanner(TensorTrace& trace, Capture& capture, Wanted& wanted, ArrayRef<at::Tensor> leaves)
      : trace_(trace), capture_(capture), wanted_(wanted) {
    for (int i = count_of(leaves) - 1; i >= 0; --i) {
      if (leaves[i].defined()) leaves_[&impl_of(leaves[i])] = i;
    }
  }

  void add(const Traced& result, std::vector<ResultPlan>& plans) {
    const auto* tensor = std::get_if<at::Tensor>(&result);
    if (!tensor) return plans.push_back(of_number(std::get<c10::SymNode>(result)));
    add(*tensor, plans);
  }

  void add(const at::Tensor& tensor, std::vector<ResultPlan>& plans) {
    if (!tensor.defined()) return plans.push_back({});
    const c10::TensorImpl& impl = impl_of(tensor);
    if (const auto leaf = leaves_.find(&impl); leaf != leaves_.end()) {
      return plans.push_back({ResultPlan::Leaf, leaf->second});
    }
    const auto [first, is_new] = results_.try_emplace(&impl, count_of(plans));
    plans.push_back(is_new ? of_view(impl) : ResultPlan{ResultPlan::Repeat, first->second});
  }

  /// A backward pass has no leaves or sources at hand, so each gradient gets a storage.
  void add_gradient(const at::Tensor& gradient, std::vector<ResultPlan>& plans) {
    if (!gradient.defined()) return plans.push_back({});
    const at::TensorBase& copy = copies_.emplace_back(new_tensor(
        read(impl_of(gradient)), dense_order(geometry_of(impl_of(gradient))).value_or(Dims())));
    plans.push_back(of_view(impl_of(copy)));
  }

 private:
  int add_size(const Size& size) {
    wanted_.sizes.push_back(size);
    return count_of(wanted_.sizes) - 1;
  }

  ResultPlan of_number(const c10::SymNode& number) {
    if (number->is_int()) return {ResultPlan::Integer, add_size(to_size(c10::SymInt(number)))};
    if (number->is_bool()) return {ResultPlan::Condition, add_size(to_size(c10::SymBool(number)))};
    if (const auto formula = real_formula(*number)) return {ResultPlan::Real, *formula};
    trace_.abandon("it returns a float that depends on data");
    return {};
  }

  ResultPlan of_view(const c10::TensorImpl& tensor) {
    if (!is_on_device(tensor) || tensor.layout() != c10::kStrided || tensor.is_nested() ||
        tensor.is_python_dispatch() || tensor.is_conj() || tensor.is_neg()) {
      trace_.abandon("it gives a tensor that is not a plain one on the device");
      return {};
    }
    const c10::StorageImpl& storage = storage_of(tensor);
    const Cell& cell = cell_of(storage);
    ResultPlan plan{ResultPlan::SourceView, trace_.source_of(cell), tensor.dtype().toScalarType()};
    if (plan.index < 0) {
      const auto [entry, is_new] = storages_.try_emplace(&storage, count_of(wanted_.values));
      if (is_new) {
        wanted_.values.push_back(cell.value());
        capture_.storage_bytes.push_back(add_size(bytes_of(storage)));
      }
      plan.kind = ResultPlan::NewView;
      plan.index = entry->second;
    }
    const Geometry geometry = geometry_of(tensor);
    plan.first_size = count_of(wanted_.sizes);
    plan.rank = geometry.rank();
    for (const Size& size : geometry.sizes) add_size(size);
    for (const Size& stride : geometry.strides) add_size(stride);
    add_size(geometry.offset);
    return plan;
  }

  TensorTrace& trace_;
  Capture& capture_;
  Wanted& wanted_;
  llvm::DenseMap<const void*, int> leaves_;
  llvm::DenseMap<const void*, int> results_;
  llvm::DenseMap<const void*, int> storages_;
  std::vector<at::TensorBase> copies_;
};

}  // namespace

void observe(History& history, ArrayRef<Leaf> leaves) {
  settle_counts(leaves);
  with_graph([&] {
    if (Signature signature; add_all(signature, leaves)) history.add(signature);
  });
}

Tracer::Tracer(Trace::Kind kind, CallInputs inputs, HostState host, History* history) {
  prepare_thread();
  capture_->host = std::move(host);
  const bool is_call = kind == Trace::Kind::Call;
  std::vector<int> groups;
  is_described_ = with_graph([&] {
    if (is_call) compute_all_cells();
    if (!add_all(signature_, inputs.leaves)) return false;
    if (history) groups = history->add(signature_);
    argument_bases_ = count_of(signature_.bases);
    if (!add_gradients(signature_, capture_->host)) return false;
    groups.resize(signature_.numbers.size(), -1);
    if (!is_call) return true;
    const Shape numbers(signature_.numbers.begin(), signature_.numbers.end());
    SmallVector<Value> values;
    for (const Signature::Base& base : signature_.bases) {
      conform(*base.storage, base.dtype, signature_.shape_of(base, numbers));
      values.push_back(cell_of(*base.storage).value());
    }
    compute(values, kTracingCause);
    return true;
  });
  stand_ins_.resize(inputs.leaves.size());
  with_graph([&] { trace_ = std::make_unique<TensorTrace>(kind); });
  if (!is_described_) return;

  // Gradients would stop at a stand-in, and a complex tensor has none.
  for (size_t i = 0; i < inputs.leaves.size(); ++i) {
    const Signature::View& view = signature_.views[i];
    if (view.base < 0) continue;
    const bool is_tracked = is_call && c10::GradMode::is_enabled() &&
                            std::get<const at::Tensor*>(inputs.leaves[i])->requires_grad();
    if (!is_tracked && !view.is_opaque) continue;
    const Signature::Base& base = signature_.bases[view.base];
    std::fill_n(groups.begin() + base.first_number, base.rank, -1);
    if (view.is_whole || view.is_opaque) continue;
    std::fill_n(groups.begin() + view.first_number, 2 * view.follows.size() + base.rank, -1);
  }
  make_stand_ins(inputs.leaves, with_graph([&] { return given_numbers(groups); }));

  with_graph([&] {
    Formulas& formulas = trace_->formulas();
    const auto give = [&](double value) {
      variables_.push_back(real_node(formulas.given(std::bit_cast<Bits>(value))));
    };
    for (const double variable : inputs.variables) give(variable);
    for (const at::Tensor& counter : capture_->host.counters) give(read_counter(counter));
  });
}

void Tracer::close() {
  if (!trace_) return;
  if (trace_->kind() == Trace::Kind::Rehearsal) roll_back();
  with_graph([&] {
    restore_sources(false);
    trace_.reset();
    wanted_ = {};
    geometries_.clear();
  });
  seen_.clear();
  stand_ins_.clear();
  storages_.clear();
  capture_.reset();
}

// A real's entry is its formula.
std::vector<Size> Tracer::given_numbers(ArrayRef<int> groups) {
  const auto& [numbers, roles] = std::tie(signature_.numbers, signature_.roles);
  std::vector<bool> has_size(numbers.size());
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (groups[i] >= 0 && roles[i] == Role::Size) has_size[groups[i]] = true;
  }
  capture_->form = signature_.form;
  std::map<int, std::pair<int, Size>> symbols;
  std::vector<Size> sizes;
  for (size_t i = 0; i < numbers.size(); ++i) {
    const bool is_real = roles[i] == Role::Real;
    const auto range = groups[i] < 0 ? std::nullopt : range_for(numbers[i], has_size[groups[i]]);
    if (groups[i] < 0 || (!is_real && !range)) {
      capture_->patterns.push_back({.value = numbers[i]});
      sizes.emplace_back(numbers[i]);
      continue;
    }
    const auto [entry, is_new] = symbols.try_emplace(groups[i], count_of(symbols), 0);
    auto& [position, symbol] = entry->second;
    Formulas& formulas = trace_->formulas();
    if (is_new) {
      symbol = is_real ? formulas.given(numbers[i]) : guarded_symbol(formulas, numbers[i], *range);
    }
    capture_->patterns.push_back({.given = position});
    sizes.push_back(symbol);
  }
  return sizes;
}

void Tracer::make_stand_ins(ArrayRef<Leaf> leaves, ArrayRef<Size> numbers) {
  const bool is_call = trace_->kind() == Trace::Kind::Call;
  for (const Signature::Base& base : signature_.bases) {
    auto* given = const_cast<c10::StorageImpl*>(base.storage);
    storages_.emplace_back(
        is_call ? c10::Storage(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(given))
                : with_graph([&] { return new_storage(with_known_values(bytes_of(*given))); }));
    const c10::StorageImpl& storage = *storages_.back().unsafeGetStorageImpl();
    with_graph([&] {
      trace_->adopt_argument(storage, untraced_cell_of(storage), base.dtype,
                             signature_.shape_of(base, numbers));
    });
  }
  for (int i = 0; i < count_of(leaves); ++i) {
    const Signature::View& view = signature_.views[i];
    const auto* const* tensor = std::get_if<const at::Tensor*>(&leaves[i]);
    seen_.push_back(tensor ? **tensor : at::Tensor());
    if (!tensor) {
      if (capture_->patterns[view.first_number].given < 0) continue;
      const Size& number = numbers[view.first_number];
      stand_ins_[i] = with_graph([&] {
        return std::holds_alternative<double>(leaves[i])
                   ? real_node(static_cast<int>(number.constant()))
                   : number_node(number, false);
      });
    } else if (view.base >= 0 && view.same_as != i) {
      stand_ins_[i] = stand_ins_[view.same_as];
      seen_.back() = seen_[view.same_as];
    } else if (view.base >= 0) {
      c10::TensorImpl& impl = impl_of(**tensor);
      c10::Storage storage = storages_[view.base];
      const at::Tensor stand_in = with_graph([&] {
        const Geometry geometry = view.is_opaque ? with_known_values(geometry_of(impl))
                                                 : signature_.geometry_of(view, numbers);
        // A count of the caller's would be frozen, where a symbol of ours is guarded.
        const bool is_needed = !is_call || !geometry.is_static() || symbolic_geometry(impl);
        return is_needed ? view_of(impl, std::move(storage), geometry) : at::TensorBase();
      });
      if (!stand_in.defined()) continue;
      if (is_call && !impl.is_inference())
        impl_of(stand_in).set_version_counter(impl.version_counter());
      if (!is_call && impl.requires_grad()) stand_in.set_requires_grad(true);
      stand_ins_[i] = seen_.back() = stand_in;
    }
  }
  for (const at::Tensor& parameter : capture_->host.parameters) seen_.push_back(parameter.grad());
  with_graph([&] {
    for (const at::Tensor& tensor : seen_) {
      geometries_.push_back(tensor.defined() ? geometry_of(impl_of(tensor)) : Geometry());
    }
  });
}

void Tracer::abandon(std::string reason, bool is_lasting) {
  with_graph([&] { trace_->abandon(std::move(reason), is_lasting); });
}

std::optional<Obstacle> Tracer::obstacle() const {
  return with_graph([&] { return trace_->obstacle(); });
}

std::vector<at::Tensor> Tracer::begin_backward(ArrayRef<at::Tensor> results) {
  std::vector<at::Tensor> gradients;
  with_graph([&] {
    SmallVector<Value> values;
    for (const at::Tensor& result : results) values.push_back(read(impl_of(result)));
    wanted_.backward_start = recorded_node_count() + 1;
    // Any pending node would do that has the result's sizes, and that nothing folds away.
    for (const Value& value : values) {
      wanted_.gradients.push_back(make_node(Prim::Neg, value.dtype(), value.shape(), {value}));
      gradients.emplace_back(new_tensor(wanted_.gradients.back()));
    }
  });
  return gradients;
}

bool Tracer::is_intact() const {
  for (size_t i = 0; i < seen_.size(); ++i) {
    if (!seen_[i].defined()) continue;
    const c10::TensorImpl& tensor = impl_of(seen_[i]);
    if (&storage_of(tensor) != storages_[signature_.views[i].base].unsafeGetStorageImpl())
      return false;
    const Geometry now = geometry_of(tensor);
    if (with_known_values(now) != with_known_values(geometries_[i])) return false;
  }
  return true;
}

std::shared_ptr<Capture> Tracer::finish(ArrayRef<Traced> results, ArrayRef<Traced> counters,
                                        ArrayRef<Traced> input_gradients) {
  const bool is_planned = with_graph([&] {
    if (!trace_->obstacle() && !is_intact()) trace_->abandon("it reshapes an argument in place");
    if (trace_->obstacle()) return false;
    const auto state =
        ArrayRef<WeakStorage>(trace_->storages()).drop_front(signature_.bases.size());
    if (std::ranges::any_of(state, &WeakStorage::expired)) {
      trace_->abandon("it reads other tensors at each call");
    }
    if (trace_->obstacle()) return false;
    ResultPlanner planner(*trace_, *capture_, wanted_, seen_);
    for (const Traced& result : results) planner.add(result, capture_->results);
    for (const at::Tensor& parameter : capture_->host.parameters) {
      planner.add(parameter.mutable_grad(), capture_->results);
    }
    for (const Traced& counter : counters) planner.add(counter, capture_->results);
    for (const Traced& gradient : input_gradients) {
      planner.add_gradient(std::get<at::Tensor>(gradient), capture_->input_gradients);
    }
    return !trace_->obstacle();
  });
  if (!is_planned) {
    if (trace_->ends_step()) with_graph([] { end_step("a captured function ended its step"); });
    return nullptr;
  }
  // Gradients that the call has replaced go now, as they would without a trace.
  for (size_t i = stand_ins_.size(); i < seen_.size(); ++i) seen_[i].reset();
  if (trace_->kind() == Trace::Kind::Call) storages_.clear();

  return with_graph([&]() -> std::shared_ptr<Capture> {
    for (const WeakStorage& storage : trace_->storages())
      wanted_.is_alive.push_back(!storage.expired());
    for (const TensorTrace::Draws& draws : trace_->draws) {
      const auto count = static_cast<int64_t>(draws.generator->get_offset() - draws.offset);
      capture_->draws.push_back({draws.generator, count});
    }
    auto replay = bellows::finish(*trace_, wanted_);
    wanted_ = {};
    if (!replay) return nullptr;
    describe_sources(*replay);
    capture_->replay =
        std::shared_ptr<const Replay>(new Replay(std::move(*replay)), [](const Replay* dead) {
          const GraphLock lock;
          delete dead;
        });
    return capture_;
  });
}

void Tracer::describe_sources(const Replay& replay) {
  const auto& sources = trace_->sources();
  const bool is_call = trace_->kind() == Trace::Kind::Call;
  for (int i = 0; i < count_of(sources); ++i) {
    const WeakStorage& storage = trace_->storages()[i];
    if (i >= count_of(signature_.bases)) {
      capture_->state.push_back({storage, sources[i].input->dtype, sources[i].input->shape});
    } else if (is_call && i < argument_bases_) {
      capture_->pinned_bases.push_back(storage);
    }
  }
  capture_->is_read.resize(sources.size());
  for (const auto* places : {&replay.inputs, &replay.writes, &replay.values}) {
    for (const auto& [kind, index] : *places) {
      if (kind == Replay::Place::Source) capture_->is_read[index] = true;
    }
  }
  for (const ResultPlan& plan : capture_->results) {
    if (plan.kind == ResultPlan::SourceView) capture_->is_read[plan.index] = true;
    if (plan.kind == ResultPlan::Leaf) capture_->is_read[signature_.views[plan.index].base] = true;
  }
  for (int i = 0; i < count_of(capture_->host.parameters); ++i) {
    const c10::TensorImpl& parameter = impl_of(capture_->host.parameters[i]);
    if (!parameter.has_storage() || parameter.is_python_dispatch()) continue;
    const int source = trace_->source_of(cell_of(storage_of(parameter)));
    if (source >= 0 && replay.writes[source].kind != Replay::Place::Nowhere) {
      capture_->written_parameters.push_back(i);
    }
  }
}

// A value that comes back has what was known of it, and no symbol of the trace's.
void Tracer::restore_sources(bool is_written_too) {
  trace_->stop();
  for (size_t i = 0; i < trace_->sources().size(); ++i) {
    Trace::Source& source = trace_->sources()[i];
    const WeakStorage& storage = trace_->storages()[i];
    if (!source.original.get() || storage.expired()) continue;
    Cell& cell = cell_of(*storage._unsafe_get_target());
    if (&cell != source.cell) continue;
    if (is_written_too || cell.value().get() == source.input.get())
      cell.write(source.original.get());
  }
}

bool Tracer::roll_back() {
  const GraphLock lock;
  if (trace_->kind() == Trace::Kind::Call && trace_->obstacle()) return false;
  restore_sources(true);
  drop_checks_after(trace_->formulas().first_node() - 1);
  for (const TensorTrace::Draws& draws : trace_->draws) draws.generator->set_offset(draws.offset);
  return true;
}

}  // namespace bellows
