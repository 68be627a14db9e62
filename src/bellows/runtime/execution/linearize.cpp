#include "bellows/runtime/execution/linearize.h"

#include <algorithm>
#include <unordered_map>

#include "bellows/ir/shape_rules.h"
#include "bellows/ir/size/polynomial.h"
#include "bellows/runtime/cell.h"

namespace bellows {
namespace {

constexpr int kBeingVisited = -2;
constexpr int32_t kDonatedBit = 1 << 16;

class Linearizer {
 public:
  Linearizer() {
    // Enough for a small step, which would otherwise spend its time growing these.
    constexpr size_t kNodes = 256;
    stack_.reserve(kNodes);
    entries_.reserve(kNodes);
    result_.nodes.reserve(kNodes);
    sizes_.reserve(3 * kNodes);
    code_.reserve(12 * kNodes);
  }
  Linearizer(const Linearizer&) = delete;
  Linearizer& operator=(const Linearizer&) = delete;

  ~Linearizer() {
    for (const auto& node : result_.nodes) node->mark = -1;
    for (const auto* node : stack_) (*node)->mark = -1;
  }

  Linearized run(ArrayRef<Value> roots, Keep keep) {
    for (const Value& root : roots) visit(root.shared());
    Cell::for_each_overwritten([&](const Cell& cell) {
      if (cell.value()->mark < 0 || cell.value()->prim == Prim::Input) return;
      entries_[cell.value()->mark].is_root = true;
      for (const Value& value : cell.earlier()) {
        if (value->mark >= 0) ++entries_[value->mark].uses;
      }
    });
    keep == Keep::AllNeeded ? choose_outputs(roots) : list_outputs(roots);
    auto& key = result_.key;
    key.reserve(2 + sizes_.size() + code_.size() + result_.outputs.size());
    key.push_back(count_of(sizes_) / 3);
    key.insert(key.end(), sizes_.begin(), sizes_.end());
    key.push_back(count_of(entries_));
    key.insert(key.end(), code_.begin(), code_.end());
    key.insert(key.end(), result_.outputs.begin(), result_.outputs.end());
    for (const auto& node : result_.nodes) node->mark = -1;
    return std::exchange(result_, {});
  }

 private:
  struct Entry {
    int header;  // Positions in `code_`.
    int shape;
    int uses = 1;  // References that this work accounts for, starting with `result_.nodes`.
    bool needed_later = false;
    bool is_root = false;
  };

  // Depth first, without recursion: graphs may be long chains.
  void visit(const std::shared_ptr<Node>& root) {
    stack_.push_back(&root);
    while (!stack_.empty()) {
      const std::shared_ptr<Node>& node = *stack_.back();
      if (node->mark != -1) {
        if (node->mark == kBeingVisited) append(node);
        stack_.pop_back();
        continue;
      }
      if (node->error) throw Error(*node->error);
      node->mark = kBeingVisited;
      const auto first = static_cast<ptrdiff_t>(stack_.size());
      for_each_dependency(*node, [&](const std::shared_ptr<Node>& dependency) {
        if (dependency->mark == -1) stack_.push_back(&dependency);
      });
      std::reverse(stack_.begin() + first, stack_.end());
    }
  }

  int term(SizeTerm::Kind kind, int left, int right = 0) {
    sizes_.insert(sizes_.end(), {kind, left, right});
    return count_of(sizes_) / 3 - 1;
  }

  int slot(int64_t value) {
    result_.arguments.slots.push_back(value);
    return term(SizeTerm::Slot, count_of(result_.arguments.slots) - 1);
  }

  int encode(const Atom& atom) {
    if (atom.kind != AtomKind::Symbol) {
      const int left = encode(atom.left);
      const int right = atom.kind < AtomKind::IsZero ? encode(atom.right) : left;
      const int offset = static_cast<int>(atom.kind) - static_cast<int>(AtomKind::FloorDiv);
      return term(static_cast<SizeTerm::Kind>(SizeTerm::FloorDiv + offset), left, right);
    }
    const Symbol& symbol = *atom.symbol;
    if (const auto value = symbol.value()) return slot(*value);
    const auto [entry, is_new] = symbols_.try_emplace(symbol.definition->mark);
    if (is_new) entry->second = term(SizeTerm::Symbol, entry->first, slot(symbol.declared.high));
    return entry->second;
  }

  int encode(const Size& size) {
    if (const auto known = size.known()) return slot(*known);
    if (const auto found = symbolic_.find(size); found != symbolic_.end()) return found->second;
    int sum = size.constant() == 0 ? -1 : slot(size.constant());
    for (const Term& part : size.polynomial()->terms) {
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

  void append_list(ArrayRef<int> list) {
    code_.push_back(count_of(list));
    for (const int item : list) code_.push_back(item);
  }

  void append_shape(const Node& node, ArrayRef<int> operands) {
    const int rank = count_of(node.shape);
    code_.push_back(rank);
    if (rank == 0) return;
    Dims ranks;
    for (const Value& operand : node.operands) ranks.push_back(operand.rank());
    const auto sources = dim_sources(node.prim, node.attrs, rank, ranks);
    for (int dim = 0; dim < rank; ++dim) {
      const DimSource& source = sources[dim];
      if (source.operand >= 0) {
        const int32_t same = code_[entries_[operands[source.operand]].shape + 1 + source.dim];
        code_.push_back(same);
      } else {
        code_.push_back(source.is_unit ? term(SizeTerm::Literal, 1) : encode(node.shape[dim]));
      }
    }
  }

  Dims assertions_before(const Node& node) const {
    Dims after;
    if (!node.has_symbols || !has_assertions_) return after;
    for_each_dependency(node, [&](const std::shared_ptr<Node>& dependency) {
      const bool is_assertion = dependency->prim == Prim::Check && !dependency->sizes.empty();
      if (is_assertion && !llvm::is_contained(after, dependency->mark)) {
        after.push_back(dependency->mark);
      }
    });
    return after;
  }

  void append(const std::shared_ptr<Node>& shared) {
    Node& node = *shared;
    Arguments& arguments = result_.arguments;
    Entry entry{.header = count_of(code_)};
    code_.push_back(static_cast<int>(node.prim) | static_cast<int>(node.dtype) << 8);
    if (node.prim == Prim::Input) arguments.inputs.push_back(&resident(*node.buffer));
    if (node.prim == Prim::Parameter) arguments.parameters.push_back(node.bits);
    if (node.prim == Prim::Constant) {
      code_.insert(code_.end(),
                   {static_cast<int32_t>(node.bits), static_cast<int32_t>(node.bits >> 32)});
    }
    Dims operands;
    for (const Value& operand : node.operands) {
      operands.push_back(operand->mark);
      ++entries_[operand->mark].uses;
    }
    append_list(operands);
    entry.shape = count_of(code_);
    append_shape(node, operands);
    append_list(node.attrs);
    code_.push_back(count_of(node.sizes));
    for (const Size& size : node.sizes) code_.push_back(encode(size));
    append_list(assertions_before(node));
    has_assertions_ |= node.prim == Prim::Check && !node.sizes.empty();
    node.mark = count_of(entries_);
    entries_.push_back(entry);
    result_.nodes.push_back(shared);
  }

  void list_outputs(ArrayRef<Value> roots) {
    for (const Value& root : roots) result_.outputs.push_back(root->mark);
    for (int id = 0; id < count_of(entries_); ++id) {
      if (symbols_.contains(id)) result_.outputs.push_back(id);
    }
  }

  void choose_outputs(ArrayRef<Value> roots) {
    for (const Value& root : roots) entries_[root->mark].is_root = true;
    for (int id = count_of(entries_) - 1; id >= 0; --id) {
      Entry& entry = entries_[id];
      const std::shared_ptr<Node>& node = result_.nodes[id];
      const bool is_needed = entry.is_root || entry.needed_later || node.use_count() > entry.uses;
      if (node->prim == Prim::Input) {
        if (!is_needed && node->buffer.use_count() == 1) code_[entry.header] |= kDonatedBit;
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
    return is_view(node.prim) || info(node.prim).category == Category::Source;
  }

  struct SizeHash {
    size_t operator()(const Size& size) const { return hash(size); }
  };

  Linearized result_;
  bool has_assertions_ = false;
  std::vector<const std::shared_ptr<Node>*> stack_;
  std::vector<Entry> entries_;
  std::vector<int32_t> sizes_;
  std::vector<int32_t> code_;
  std::unordered_map<int, int> symbols_;
  std::unordered_map<Size, int, SizeHash> symbolic_;
};

}  // namespace

Linearized linearize(ArrayRef<Value> roots, Keep keep) { return Linearizer().run(roots, keep); }

Program decode(ArrayRef<int32_t> key) {
  const int32_t* next = key.begin();
  const auto read_list = [&] {
    const int length = *next++;
    next += length;
    return Dims(next - length, next);
  };
  Program program;
  program.sizes.resize(*next++);
  for (SizeTerm& term : program.sizes) {
    term = {static_cast<SizeTerm::Kind>(next[0]), next[1], next[2]};
    next += 3;
  }
  program.instructions.resize(*next++);
  Bits inputs = 0;
  Bits parameters = 0;
  for (Instruction& instruction : program.instructions) {
    const int32_t header = *next++;
    instruction.prim = static_cast<Prim>(header & 0xff);
    instruction.dtype = static_cast<DType>(header >> 8 & 0xff);
    instruction.donated = (header & kDonatedBit) != 0;
    if (instruction.prim == Prim::Input) instruction.bits = inputs++;
    if (instruction.prim == Prim::Parameter) instruction.bits = parameters++;
    if (instruction.prim == Prim::Constant) {
      instruction.bits = static_cast<uint32_t>(next[0]) | Bits{static_cast<uint32_t>(next[1])}
                                                              << 32;
      next += 2;
    }
    for (Dims* list : {&instruction.operands, &instruction.shape, &instruction.attrs,
                       &instruction.sizes, &instruction.after}) {
      *list = read_list();
    }
  }
  program.outputs.assign(next, key.end());
  return program;
}

bool is_trivial(const Node& node) {
  if (node.has_symbols) return false;
  if (is_view(node.prim)) return is_trivial(*node.operands[0].get());
  return node.prim == Prim::Constant || node.prim == Prim::Parameter || node.prim == Prim::Iota;
}

}  // namespace bellows
