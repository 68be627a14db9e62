#include "bellows/runtime/execution/linearize.h"

#include <algorithm>
#include <unordered_map>

#include "bellows/ir/shape_rules.h"
#include "bellows/ir/size/polynomial.h"
#include "bellows/runtime/runtime.h"

namespace bellows {
namespace {

constexpr int kBeingVisited = -2;
// Enough for a small step, which would otherwise spend its time growing lists.
constexpr size_t kExpectedNodes = 256;

class Linearizer {
 public:
  Linearizer() {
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

  Linearized run(ArrayRef<Value> roots, Keep keep) {
    for (const Value& root : roots) visit(root);
    runtime().cells.for_each_overwritten([&](const Cell& cell) {
      if (cell.value()->mark < 0 || cell.value()->prim == Prim::Input) return;
      entries_[cell.value()->mark].is_root = true;
      for (const Value& value : cell.earlier()) {
        if (value->mark >= 0) ++entries_[value->mark].uses;
      }
    });
    keep == Keep::AllNeeded ? choose_outputs(roots) : list_outputs(roots);
    result_.key = key_.finish(result_.outputs);
    for (const auto& node : result_.nodes) node->mark = -1;
    return std::exchange(result_, {});
  }

 private:
  struct Entry {
    int uses = 0;  // The claims that this work accounts for.
    bool needed_later = false;
    bool is_root = false;
  };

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
        if (dependency->mark == -1) stack_.push_back(&dependency);
      });
      std::reverse(stack_.begin() + first, stack_.end());
    }
  }

  int term(SizeTerm::Kind kind, int left, int right = 0) {
    return key_.add_size({kind, left, right});
  }

  int slot(int64_t value) {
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
    if (const auto value = symbol.value()) return slot(*value);
    const auto [entry, is_new] = symbols_.try_emplace(symbol.definition->mark);
    if (is_new) entry->second = term(SizeTerm::Symbol, entry->first, slot(symbol.bound));
    return entry->second;
  }

  int encode(const Size& size) {
    if (const auto known = size.known()) return slot(*known);
    if (const auto found = symbolic_.find(size); found != symbolic_.end()) return found->second;
    // The computed terms share one slot, so that their number is no part of the key.
    std::optional<int64_t> computed;
    if (size.constant() != 0) computed = size.constant();
    for (const Term& part : size.polynomial()->terms) {
      if (const auto value = part.known()) computed = computed.value_or(0) + *value;
    }
    int sum = computed ? slot(*computed) : -1;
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
                          assertions_before(node)});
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
    for (int id = count_of(entries_) - 1; id >= 0; --id) {
      Entry& entry = entries_[id];
      const std::shared_ptr<Node>& node = result_.nodes[id];
      const bool is_needed = entry.is_root || entry.needed_later || node->claims() > entry.uses;
      if (node->prim == Prim::Input) {
        (input++)->is_donated = !is_needed;
        if (!is_needed) key_.mark_donated(id);
      } else if (!is_needed) {
        continue;
      } else if (entry.is_root || symbols_.contains(id) || !can_stay_pending(*node)) {
        result_.outputs.push_back(id);
      } else {
        for (const Value& operand : node->operands) entries_[operand->mark].needed_later = true;
      }
    }
    std::ranges::reverse(result_.outputs);
  }

  static bool can_stay_pending(const Node& node) {
    return is_view(node.prim) || has_several_results(node.prim) ||
           info(node.prim).category == Category::Source;
  }

  struct SizeHash {
    size_t operator()(const Size& size) const { return hash(size); }
  };

  Linearized result_;
  bool has_assertions_ = false;
  std::vector<const Claim<Node>*> stack_;
  std::vector<Entry> entries_;
  KeyWriter key_{kExpectedNodes};
  std::unordered_map<int, int> symbols_;
  std::unordered_map<Size, int, SizeHash> symbolic_;
};

}  // namespace

Linearized linearize(ArrayRef<Value> roots, Keep keep) { return Linearizer().run(roots, keep); }

bool is_trivial(const Node& node) {
  if (node.has_symbols) return false;
  if (is_view(node.prim)) return is_trivial(*node.operands[0].get());
  return node.prim == Prim::Constant || node.prim == Prim::Parameter || node.prim == Prim::Iota;
}

}  // namespace bellows
