#include "bellows/runtime/execution/linearize.h"

#include <llvm/ADT/DenseSet.h>

#include <algorithm>
#include <unordered_map>

#include "bellows/ir/shape_rules.h"
#include "bellows/ir/size/polynomial.h"
#include "bellows/runtime/runtime.h"
#include "bellows/support/prefetch.h"

namespace bellows {
namespace {

constexpr int kBeingVisited = -2;
// Enough for a small step, which would otherwise spend its time growing lists.
constexpr size_t kExpectedNodes = 256;

class Linearizer {
 public:
  explicit Linearizer(Origins* origins) : origins_(origins) {
    stack_.reserve(kExpectedNodes);
    entries_.reserve(kExpectedNodes);
    result_.nodes.reserve(kExpectedNodes);
  }
  Linearizer(const Linearizer&) = delete;
  Linearizer& operator=(const Linearizer&) = delete;

  ~Linearizer() {
    for (const auto& node : result_.nodes) node->mark = -1;
    for (const auto* node : stack_) (*node)->mark = -1;
  }

  Linearized run(ArrayRef<Value> roots, Keep keep, Order order) {
    if (order == Order::Recorded) {
      for (const Claim<Node>* node : work_in_recorded_order(roots)) visit(*node);
    }
    for (const Value& root : roots) visit(root);
    runtime().cells.for_each_overwritten([&](const Cell& cell) { release_superseded(cell); });
    keep == Keep::AllNeeded ? choose_outputs(roots) : list_outputs(roots);
    result_.key = key_.finish(result_.outputs);
    for (const auto& node : result_.nodes) node->mark = -1;
    return std::exchange(result_, {});
  }

 private:
  struct Entry {
    int uses = 0;  // The claims that this work accounts for.
    int released_holds = 0;
    bool needed_later = false;
    bool is_root = false;
  };

  // Sources are left out, and so come just before their first use: their ages differ between steps.
  static std::vector<const Claim<Node>*> work_in_recorded_order(ArrayRef<Value> roots) {
    std::vector<const Claim<Node>*> work;
    llvm::DenseSet<const Node*> seen;
    const auto add = [&](const Claim<Node>& node) {
      const bool is_work =
          info(node->prim).category != Category::Source && !is_trivial(*node.get());
      if (is_work && seen.insert(node.get()).second) work.push_back(&node);
    };
    for (const Value& root : roots) add(root);
    // NOLINTNEXTLINE(modernize-loop-convert): the vector grows meanwhile.
    for (size_t i = 0; i < work.size(); ++i) for_each_dependency(*work[i]->get(), add);
    std::ranges::sort(work, {}, [](const Claim<Node>* node) { return (*node)->sequence; });
    return work;
  }

  // Once a later value of a cell is stored, the cell will never go back to the ones before it.
  void release_superseded(const Cell& cell) {
    const Node* latest = cell.value().get();
    ArrayRef<Cell::Earlier> superseded = cell.earlier();
    if (latest->mark < 0 || !latest->is_pending()) {
      latest = nullptr;
      int passed_over = 0;
      for (size_t i = 0; i < cell.earlier().size() && passed_over <= Cell::kMaxPassedOver; ++i) {
        const auto node = cell.earlier()[i].node.lock();
        if (!node || !node->is_pending()) continue;
        passed_over = node->mark < 0 ? passed_over + 1 : 0;
        if (node->mark < 0 || node->claims() <= entries_[node->mark].uses) continue;
        latest = node.get();
        superseded = cell.earlier().take_front(i);
      }
      if (!latest) return;
    }
    for (const Cell::Earlier& earlier : superseded) {
      const Value& value = earlier.kept.get();
      if (!value) continue;
      entries_[latest->mark].is_root = true;
      if (value->mark < 0) continue;
      ++entries_[value->mark].uses;
      ++entries_[value->mark].released_holds;
    }
  }

  // Depth first, without recursion: graphs may be long chains.
  void visit(const Claim<Node>& root) {
    stack_.push_back(&root);
    while (!stack_.empty()) {
      const Claim<Node>& node = *stack_.back();
      if (node->mark != -1) {
        if (node->mark == kBeingVisited) append(node);
        stack_.pop_back();
        continue;
      }
      if (node->error) throw Error(*node->error);
      node->mark = kBeingVisited;
      const auto first = static_cast<ptrdiff_t>(stack_.size());
      for_each_dependency(*node.get(), [&](const Claim<Node>& dependency) {
        prefetch(dependency.get());
        if (dependency->mark == -1) stack_.push_back(&dependency);
      });
      std::reverse(stack_.begin() + first, stack_.end());
    }
  }

  int term(SizeTerm::Kind kind, int left, int right = 0) {
    return key_.add_size({kind, left, right});
  }

  int slot(int64_t value) { return slot(value, value); }

  int slot(int64_t value, const Size& origin) {
    if (origins_) origins_->slots.push_back(origin);
    result_.numbers.slots.push_back(value);
    return term(SizeTerm::Slot, count_of(result_.numbers.slots) - 1);
  }

  int encode(const Atom& atom) {
    if (atom.kind != AtomKind::Symbol) {
      const int left = encode(atom.left);
      const SizeTerm::Kind kind = term_kind_of(atom.kind);
      return term(kind, left, SizeTerm::is_unary(kind) ? left : encode(atom.right));
    }
    const Symbol& symbol = *atom.symbol;
    if (const auto value = symbol.value()) return slot(*value, Size(atom.symbol));
    const auto [entry, is_new] = symbols_.try_emplace(symbol.definition->mark);
    if (!is_new) return entry->second;
    if (origins_) origins_->symbols.emplace_back(entry->first, symbol.declared);
    entry->second = term(SizeTerm::Symbol, entry->first, slot(symbol.bound, limit_of(symbol)));
    return entry->second;
  }

  int encode(const Size& size) {
    if (const auto known = size.known()) return slot(*known, size);
    if (const auto found = symbolic_.find(size); found != symbolic_.end()) return found->second;
    // The computed terms share one slot, so that their number is no part of the key.
    std::optional<int64_t> computed;
    if (size.constant() != 0) computed = size.constant();
    Size origin = size.constant();
    for (const Term& part : size.polynomial()->terms) {
      const auto value = part.known();
      if (value) computed = computed.value_or(0) + *value;
      if (value && origins_) origin = origin + size_of(part);
    }
    int sum = computed ? slot(*computed, origin) : -1;
    for (const Term& part : size.polynomial()->terms) {
      if (part.known()) continue;
      int product = part.coefficient == 1 ? -1 : slot(part.coefficient);
      for (const AtomPtr& factor : part.factors) {
        const int value = encode(*factor);
        product = product < 0 ? value : term(SizeTerm::Mul, product, value);
      }
      sum = sum < 0 ? product : term(SizeTerm::Add, sum, product);
    }
    symbolic_.emplace(size, sum);
    return sum;
  }

  static const Value& shaped_like(const Node& result) {
    const Value& all = result.operands[0];
    return all
        ->operands[operand_shaped_like_result(all->prim, result.attrs.as<ResultAttrs>().index)];
  }

  // A dimension that must equal an operand's shares its term.
  Dims encode_shape(const Node& node) {
    Dims shape;
    const int rank = count_of(node.shape);
    if (rank == 0) return shape;
    if (node.prim == Prim::Result) {
      for (int dim = 0; dim < rank; ++dim)
        shape.push_back(key_.size_of(shaped_like(node)->mark, dim));
      return shape;
    }
    Dims ranks;
    for (const Value& operand : node.operands) ranks.push_back(operand.rank());
    const auto sources = dim_sources(node.prim, node.attrs, rank, ranks);
    for (int dim = 0; dim < rank; ++dim) {
      const DimSource& source = sources[dim];
      if (source.operand >= 0) {
        shape.push_back(key_.size_of(node.operands[source.operand]->mark, source.dim));
      } else {
        shape.push_back(source.is_unit ? term(SizeTerm::Literal, 1) : encode(node.shape[dim]));
      }
    }
    return shape;
  }

  Dims assertions_before(const Node& node) const {
    Dims after;
    if (!node.has_symbols || !has_assertions_) return after;
    for_each_dependency(node, [&](const Claim<Node>& dependency) {
      const bool is_assertion = dependency->prim == Prim::Check && !dependency->sizes.empty();
      if (is_assertion && !llvm::is_contained(after, dependency->mark)) {
        after.push_back(dependency->mark);
      }
    });
    return after;
  }

  void append(const Claim<Node>& claim) {
    Node& node = *claim.get();
    if (node.prim == Prim::Input) result_.inputs.push_back({count_of(entries_)});
    if (node.prim == Prim::Parameter) result_.numbers.parameters.push_back(node.bits);
    Dims operands;
    for (const Value& operand : node.operands) {
      operands.push_back(operand->mark);
      ++entries_[operand->mark].uses;
    }
    const Dims shape = encode_shape(node);
    Dims sizes;
    for (const Size& size : node.sizes) sizes.push_back(encode(size));
    key_.add_instruction({node.prim, node.dtype, node.bits, operands, shape, node.attrs, sizes,
                          assertions_before(node), node.numerics});
    has_assertions_ |= node.prim == Prim::Check && !node.sizes.empty();
    node.mark = count_of(entries_);
    entries_.emplace_back();
    result_.nodes.push_back(claim.unclaimed());
  }

  void list_outputs(ArrayRef<Value> roots) {
    for (const Value& root : roots) result_.outputs.push_back(root->mark);
    for (int id = 0; id < count_of(entries_); ++id) {
      if (symbols_.contains(id)) result_.outputs.push_back(id);
    }
  }

  void choose_outputs(ArrayRef<Value> roots) {
    for (const Value& root : roots) entries_[root->mark].is_root = true;
    auto input = result_.inputs.rbegin();
    int64_t pinned_nodes = pinned().nodes;
    for (int id = count_of(entries_) - 1; id >= 0; --id) {
      Entry& entry = entries_[id];
      const std::shared_ptr<Node>& node = result_.nodes[id];
      const bool is_needed = entry.is_root || entry.needed_later || node->claims() > entry.uses;
      const bool will_be_pinned =
          is_needed && !node->shape.empty() && node->holders == entry.released_holds;
      if (node->prim == Prim::Input) {
        pinned_nodes += int{will_be_pinned} - int{node->is_pinned()};
        (input++)->is_donated = !is_needed;
        if (!is_needed) key_.mark_donated(id);
      } else if (!is_needed) {
        continue;
      } else if (entry.is_root || symbols_.contains(id) || !can_stay_pending(*node)) {
        pinned_nodes += int{will_be_pinned};
        result_.outputs.push_back(id);
      } else {
        for (const Value& operand : node->operands) entries_[operand->mark].needed_later = true;
      }
    }
    std::ranges::reverse(result_.outputs);
    result_.leaves_pinned = pinned_nodes > 0;
  }

  // A slice that waited would keep all of its operand in memory.
  static bool can_stay_pending(const Node& node) {
    return is_rearrangement(node.prim) || is_trivial(node) || has_several_results(node.prim) ||
           info(node.prim).category == Category::Source;
  }

  struct SizeHash {
    size_t operator()(const Size& size) const { return hash(size); }
  };

  Origins* origins_;
  Linearized result_;
  bool has_assertions_ = false;
  std::vector<const Claim<Node>*> stack_;
  std::vector<Entry> entries_;
  KeyWriter key_{kExpectedNodes};
  std::unordered_map<int, int> symbols_;
  std::unordered_map<Size, int, SizeHash> symbolic_;
};

}  // namespace

Linearized linearize(ArrayRef<Value> roots, Keep keep, Order order, Origins* origins) {
  return Linearizer(origins).run(roots, keep, order);
}

bool is_trivial(const Node& node) {
  if (node.has_symbols) return false;
  if (is_view(node.prim)) return is_trivial(*node.operands[0].get());
  return node.prim == Prim::Constant || node.prim == Prim::Parameter || node.prim == Prim::Iota;
}

}  // namespace bellows
