#include "bellows/runtime/replay/replay.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <unordered_map>

#include "bellows/ir/graph/builder.h"
#include "bellows/ir/graph/given.h"
#include "bellows/ir/program/difference.h"
#include "bellows/ir/size/polynomial.h"
#include "bellows/runtime/execution/execute.h"
#include "bellows/runtime/execution/linearize.h"
#include "bellows/runtime/execution/step_boundary.h"
#include "bellows/runtime/runtime.h"

namespace bellows {
namespace {

using Place = Replay::Place;

constexpr int64_t kMostConstantBytes = int64_t{16} << 20;

int64_t bytes_of(const Value& constant) {
  return with_known_values(constant.numel()).constant() * byte_size(constant.dtype());
}

/// Turns the pending work of a stopped trace into a replay.
class ReplayWriter {
 public:
  ReplayWriter(Trace& trace, ArrayRef<Value> roots)
      : trace_(trace),
        work_(linearize(roots, Keep::AllNeeded, Order::DepthFirst, &origins_)),
        replay_{.formulas = trace.formulas(), .key = work_.key, .program = decode(work_.key)} {
    for (int id = 0; id < count_of(work_.nodes); ++id) ids_.emplace(work_.nodes[id].get(), id);
  }

  Replay write(ArrayRef<std::shared_ptr<Node>> written, ArrayRef<std::shared_ptr<Node>> values,
               const Wanted& wanted) {
    for (const Size& size : origins_.slots) add_slot(size);
    replay_.slots_of_key = count_of(replay_.numbers.slots);
    for (const auto& node : work_.nodes) add_node(node);
    for (const auto& node : written) replay_.writes.push_back(place_of(node));
    for (const auto& node : values) replay_.values.push_back(place_of(node));
    for (const Size& size : wanted.sizes) replay_.sizes.push_back(term_of(size));
    for (const Value& gradient : wanted.gradients) {
      const auto found = ids_.find(gradient.get());
      replay_.gradients.push_back(found == ids_.end() ? -1 : found->second);
    }
    for (const auto& [id, range] : origins_.symbols) replay_.notes[id].range = range;
    put_in_order(wanted.backward_start);
    replay_.ends_step = trace_.ends_step();
    return std::move(replay_);
  }

 private:
  int add_slot(const Size& size) {
    const int position = count_of(replay_.numbers.slots);
    const bool is_given = replay_.formulas.has_given(size);
    if (is_given) replay_.slot_formulas.push_back({position, replay_.formulas.of(size)});
    replay_.numbers.slots.push_back(is_given ? 0 : with_known_values(size).constant());
    return position;
  }

  void add_node(const std::shared_ptr<Node>& node) {
    replay_.notes.push_back({node->sequence, node->was_held, node->check});
    if (node->prim == Prim::Input) replay_.inputs.push_back(place_of(node));
    if (node->prim != Prim::Parameter) return;
    auto& parameters = replay_.numbers.parameters;
    const auto formula = formula_of(*node, replay_.formulas);
    if (formula) replay_.parameter_formulas.push_back({count_of(parameters), *formula});
    parameters.push_back(formula ? 0 : node->bits);
  }

  Place place_of(const std::shared_ptr<Node>& node) {
    if (!node) return {};
    if (node->is_pending()) return {Place::Instruction, ids_.at(node.get())};
    const auto& sources = trace_.sources();
    if (node->is_given() && node->origin < count_of(sources) &&
        sources[node->origin].input == node) {
      return {Place::Source, node->origin};
    }
    const auto [entry, is_new] = constants_.try_emplace(node.get(), count_of(replay_.constants));
    if (is_new) {
      Shape shape;
      for (const Size& size : node->shape) shape.push_back(with_known_values(size));
      replay_.constants.push_back(input(node->dtype, shape, node->buffer.share()));
    }
    return {Place::Constant, entry->second};
  }

  int add_term(SizeTerm::Kind kind, int left, int right = 0) {
    replay_.program.sizes.push_back({kind, left, right});
    return count_of(replay_.program.sizes) - 1;
  }

  int term_of(const Atom& atom) {
    if (!atom.symbol) {
      const int left = term_of(atom.left);
      return add_term(term_kind_of(atom.kind), left, term_of(atom.right));
    }
    const int id = ids_.at(atom.symbol->definition.get());
    origins_.symbols.emplace_back(id, atom.symbol->declared);
    return add_term(SizeTerm::Symbol, id, term_of(limit_of(*atom.symbol)));
  }

  int term_of(const Size& size) {
    if (size.known()) return add_term(SizeTerm::Slot, add_slot(size));
    int sum = term_of(Size(size.constant()));
    for (const Term& term : size.polynomial()->terms) {
      int product = term_of(Size(term.coefficient));
      for (const AtomPtr& atom : term.factors) {
        const Size factor = size_of(atom);
        product =
            add_term(SizeTerm::Mul, product, factor.known() ? term_of(factor) : term_of(*atom));
      }
      sum = add_term(SizeTerm::Add, sum, product);
    }
    return sum;
  }

  void put_in_order(uint64_t backward_start) {
    const auto sequence_of = [&](int id) { return replay_.notes[id].sequence; };
    replay_.order.resize(work_.nodes.size());
    std::iota(replay_.order.begin(), replay_.order.end(), 0);
    std::ranges::sort(replay_.order, {}, sequence_of);
    replay_.forward_length =
        static_cast<int>(std::ranges::lower_bound(replay_.order, backward_start, {}, sequence_of) -
                         replay_.order.begin());
  }

  Trace& trace_;
  Origins origins_;
  Linearized work_;
  Replay replay_;
  std::unordered_map<const Node*, int> ids_;
  std::unordered_map<const Node*, int> constants_;
};

std::shared_ptr<Node> unclaimed(const Value& value) { return value ? value.unclaimed() : nullptr; }

// A rehearsal leaves the rest of the pending graph alone.
std::vector<Value> roots_of(Trace& trace, std::vector<Value> needed) {
  if (trace.kind() == Trace::Kind::Call) {
    needed = pending_roots(needed);
  } else {
    for (const Value& check : runtime().checks.own()) {
      if (check->sequence >= trace.formulas().first_node()) needed.push_back(check);
    }
  }
  std::erase_if(needed, [](const Value& value) { return !value->is_pending(); });
  return needed;
}

bool have_same_elements(const Value& a, const Value& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() &&
         (bytes_of(a) == 0 || std::memcmp(a->buffer->data(), b->buffer->data(), bytes_of(a)) == 0);
}

}  // namespace

std::optional<Replay> finish(Trace& trace, const Wanted& wanted) {
  const bool is_call = trace.kind() == Trace::Kind::Call;
  for (int i = 0; i < count_of(trace.sources()); ++i) {
    if (wanted.is_alive[i]) trace.abandon_if_overwritten(*trace.sources()[i].cell);
  }
  if (trace.obstacle() || (is_call && !try_traced_checks(trace))) return std::nullopt;
  trace.stop();

  std::vector<Value> needed;
  std::vector<std::shared_ptr<Node>> written(trace.sources().size());
  for (size_t i = 0; i < written.size(); ++i) {
    Trace::Source& source = trace.sources()[i];
    if (!wanted.is_alive[i] || source.cell->value().get() == source.input.get()) continue;
    // Or its buffer would have a second owner, and could not be updated in place.
    if (is_call) source.original = {};
    written[i] = source.cell->value().unclaimed();
    needed.push_back(source.cell->value());
  }
  std::vector<std::shared_ptr<Node>> values;
  for (const Value& value : wanted.values) {
    values.push_back(unclaimed(value));
    if (value) needed.push_back(value);
  }
  for (const Size& size : wanted.sizes) {
    for_each_symbol(size, [&](const auto& symbol) { needed.emplace_back(symbol->definition); });
  }
  Replay replay = ReplayWriter(trace, roots_of(trace, needed)).write(written, values, wanted);
  if (is_call) end_step("a captured function was traced", needed);

  int64_t constant_bytes = 0;
  for (const Value& constant : replay.constants) constant_bytes += bytes_of(constant);
  if (constant_bytes <= kMostConstantBytes) return replay;
  trace.abandon("it copies over 16 MiB from the host");
  return std::nullopt;
}

std::optional<std::string> difference(const Replay& a, const Replay& b) {
  if (a.key != b.key) {
    return "its graph changes: " + first_difference(decode(b.key), decode(a.key)).text;
  }
  if (a.numbers.slots != b.numbers.slots || a.slot_formulas != b.slot_formulas) {
    return "a size changes that is not one of its arguments'";
  }
  if (a.numbers.parameters != b.numbers.parameters || a.formulas != b.formulas ||
      a.parameter_formulas != b.parameter_formulas) {
    return "a number changes that is not one of its arguments";
  }
  if (!std::ranges::equal(a.constants, b.constants, have_same_elements)) {
    return "it copies other values from the host at each call";
  }
  if (a.inputs != b.inputs || a.writes != b.writes || a.values != b.values || a.sizes != b.sizes) {
    return "it reads or writes other tensors at each call";
  }
  return std::nullopt;
}

}  // namespace bellows
