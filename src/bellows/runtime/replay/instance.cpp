#include "bellows/runtime/replay/instance.h"

#include <algorithm>
#include <chrono>

#include "bellows/ir/graph/builder.h"
#include "bellows/ir/size/polynomial.h"
#include "bellows/runtime/execution/execute.h"
#include "bellows/runtime/execution/execution_log.h"
#include "bellows/runtime/execution/pieces.h"
#include "bellows/runtime/execution/step_boundary.h"
#include "bellows/runtime/recording/dynamic_sizes.h"
#include "bellows/runtime/runtime.h"

namespace bellows {
namespace {

using Place = Replay::Place;

constexpr std::string_view kCause = "a captured function was replayed";

Size combined(SizeTerm::Kind kind, const Size& left, const Size& right) {
  if (left.is_static() && right.is_static()) return apply(kind, left.constant(), right.constant());
  switch (kind) {
    case SizeTerm::Add:
      return left + right;
    case SizeTerm::Mul:
      return left * right;
    case SizeTerm::FloorDiv:
      return floor_div(left, right);
    case SizeTerm::Min:
      return min(left, right);
    case SizeTerm::Max:
      return max(left, right);
    case SizeTerm::IsZero:
      return is_equal(left, 0);
    default:
      return is_at_most(left, 0);
  }
}

}  // namespace

Instance::Instance(std::shared_ptr<const Replay> replay, std::vector<Bits> formulas,
                   std::vector<Cell*> cells)
    : replay_(std::move(replay)),
      formulas_(std::move(formulas)),
      cells_(std::move(cells)),
      numbers_(replay_->numbers),
      sources_(replay_->writes.size()),
      values_(replay_->program.instructions.size()) {
  for (const auto& [position, formula] : replay_->slot_formulas) {
    numbers_.slots[position] = static_cast<int64_t>(formulas_[formula]);
  }
  for (const auto& [position, formula] : replay_->parameter_formulas) {
    numbers_.parameters[position] = formulas_[formula];
  }
  for (const auto* places : {&replay_->writes, &replay_->values}) {
    for (const auto& [kind, index] : *places) {
      if (kind == Place::Source) sources_[index] = cells_[index]->value();
    }
  }
}

bool Instance::run() {
  if (replay_->program.outputs.empty()) {
    write_cells();
    return true;
  }
  Arguments arguments{numbers_};
  arguments.slots.resize(replay_->slots_of_key);
  CachedProgram& cached = runtime().executables.look_up(replay_->key);
  const Schedule& schedule =
      update_schedule(cached, replay_->key, arguments.slots, [&] { return recordings(); });
  return schedule.follows_recording ? run_in_pieces() : launch(cached, arguments);
}

bool Instance::launch(CachedProgram& cached, Arguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  const auto found = runtime().executables.prepared(cached, replay_->key, arguments);
  std::vector<std::pair<Node*, int>> donated;
  arguments.inputs.reserve(replay_->inputs.size());
  for (const auto& [kind, index] : replay_->inputs) {
    const bool is_source = kind == Place::Source;
    Node& node = *(is_source ? cells_[index]->value() : replay_->constants[index]).get();
    // The one claim is that of the cell, which is about to get another value.
    const bool is_donated =
        is_source && replay_->writes[index].kind != Place::Nowhere && node.claims() == 1;
    if (is_donated) donated.emplace_back(&node, count_of(arguments.inputs));
    arguments.inputs.push_back(is_donated ? std::move(node.buffer) : node.buffer.share());
  }
  const auto give_back = [&] {
    for (const auto& [node, input] : donated) node->buffer = std::move(arguments.inputs[input]);
  };

  Outcome outcome;
  try {
    outcome = run_and_record(found, replay_->key, arguments, kCause, start);
  } catch (...) {
    give_back();
    throw;
  }
  if (outcome.failure) {
    give_back();
    std::shared_ptr<const Error> error;
    for (const auto& [node, input] : donated) {
      if (node->buffer && !resident(node->buffer).is_spent()) continue;
      if (!error) error = std::make_shared<const Error>(*outcome.failure->error);
      node->settle(error);
    }
    if (error) throw Error(*error);
    return false;
  }

  // The definition of a symbol comes before all that name it.
  const Program& program = replay_->program;
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    const int id = program.outputs[i];
    const Instruction& output = program.instructions[id];
    if (replay_->notes[id].range) {
      symbols_.emplace(id, *static_cast<const int64_t*>(outcome.outputs[i]->data()));
    }
    values_[id] = input(output.dtype, terms(output.shape), std::move(outcome.outputs[i]));
  }
  write_cells();
  return true;
}

// The checks come first and alone, so that one that fails finds every cell as it was.
bool Instance::run_in_pieces() {
  record_instructions(replay_->order);
  for (int id = 0; id < count_of(values_); ++id) {
    if (!std::ranges::binary_search(replay_->program.outputs, id)) values_[id] = {};
  }
  try {
    compute_checks(kCause);
  } catch (const Error&) {
    return false;
  }
  write_cells();
  std::vector<Value> outputs;
  for (const int id : replay_->program.outputs) outputs.push_back(values_[id]);
  end_step(kCause, outputs);
  for (auto& [id, symbol] : symbols_) symbol = with_known_values(symbol);
  return true;
}

std::vector<Recording> Instance::recordings() const {
  const std::vector<int64_t> bounds =
      values_of_terms(replay_->program, numbers_.slots, likely_bound);
  std::vector<Recording> recordings;
  for (const Instruction& instruction : replay_->program.instructions) {
    double bytes = byte_size(instruction.dtype);
    for (const int id : instruction.shape) {
      bytes *= static_cast<double>(std::max<int64_t>(bounds[id], 0));
    }
    const Replay::Note& note = replay_->notes[recordings.size()];
    recordings.push_back({note.sequence, bytes, note.was_held});
  }
  return recordings;
}

void Instance::record() {
  record_instructions(ArrayRef<int>(replay_->order).take_front(replay_->forward_length));
  write_cells();
}

void Instance::record_backward(ArrayRef<Value> gradients) {
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (replay_->gradients[i] >= 0) values_[replay_->gradients[i]] = gradients[i];
  }
  record_instructions(ArrayRef<int>(replay_->order).drop_front(replay_->forward_length));
}

void Instance::keep_only_for_backward() {
  const ArrayRef<int> order = replay_->order;
  std::vector<bool> is_needed(values_.size());
  for (const int id : order.drop_front(replay_->forward_length)) {
    if (llvm::is_contained(replay_->gradients, id)) continue;
    const Instruction& instruction = replay_->program.instructions[id];
    for (const int operand : instruction.operands) is_needed[operand] = true;
  }
  // The backward pass may be the first to name a symbol.
  for (const int id : order) is_needed[id] = is_needed[id] || replay_->notes[id].range;
  for (const int id : order.drop_front(replay_->forward_length)) {
    is_needed[id] = false;
    symbols_.erase(id);
  }
  for (size_t id = 0; id < values_.size(); ++id) {
    if (!is_needed[id]) values_[id] = {};
  }
  std::ranges::fill(sources_, Value());
  cells_.clear();
}

void Instance::record_instructions(ArrayRef<int> ids) {
  for (const int id : ids) {
    if (!values_[id]) values_[id] = recorded(id);
  }
}

Value Instance::recorded(int id) {
  const Instruction& instruction = replay_->program.instructions[id];
  if (instruction.prim == Prim::Input) return at(replay_->inputs[instruction.argument]);
  if (instruction.prim == Prim::Constant) return constant_bits(instruction.bits, instruction.dtype);
  if (instruction.prim == Prim::Parameter) {
    return parameter(numbers_.parameters[instruction.argument], instruction.dtype);
  }
  SmallVector<Value, 3> operands;
  for (const int operand : instruction.operands) operands.push_back(values_[operand]);
  Value value = make_node(instruction.prim, instruction.dtype, terms(instruction.shape), operands,
                          instruction.attrs, terms(instruction.sizes));
  const Replay::Note& note = replay_->notes[id];
  value->numerics = instruction.numerics;
  value->was_held = note.was_held;
  value->check = note.check;
  // Of the two nodes of `checked`, the root tests its own first operand.
  if (note.check && operands[0].get() == operands[1].get()) add_check(value);
  return value;
}

void Instance::write_cells() {
  for (size_t i = 0; i < cells_.size(); ++i) {
    if (replay_->writes[i].kind != Place::Nowhere) cells_[i]->write(at(replay_->writes[i]));
  }
}

Value Instance::at(Place place) const {
  switch (place.kind) {
    case Place::Instruction:
      return values_[place.index];
    case Place::Source:
      return sources_[place.index] ? sources_[place.index] : cells_[place.index]->value();
    case Place::Constant: {
      const Value& constant = replay_->constants[place.index];
      return input(constant.dtype(), constant.shape(), constant->buffer.share());
    }
    default:
      return {};
  }
}

Size Instance::term(int id) {
  const auto& [kind, left, right] = replay_->program.sizes[id];
  if (kind == SizeTerm::Slot) return numbers_.slots[left];
  if (kind == SizeTerm::Literal) return left;
  if (kind != SizeTerm::Symbol) {
    const Size first = term(left);
    return combined(kind, first, SizeTerm::is_unary(kind) ? first : term(right));
  }
  const auto [entry, is_new] = symbols_.try_emplace(left);
  if (is_new) {
    entry->second = new_symbol(values_[left], *replay_->notes[left].range);
    const int64_t bound = term(right).constant();
    for_each_symbol(entry->second, [&](const auto& symbol) { symbol->bound = bound; });
  }
  return entry->second;
}

Shape Instance::terms(ArrayRef<int> ids) {
  Shape sizes;
  for (const int id : ids) sizes.push_back(term(id));
  return sizes;
}

}  // namespace bellows
