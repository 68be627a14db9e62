#include "bellows/ir/program/difference.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>
#include <tuple>

#include "bellows/support/error.h"

namespace bellows {
namespace {

constexpr size_t kListedPrims = 5;

// For each key, how many more instructions `a` has than `b`.
template <typename KeyOf>
auto surplus(const Program& a, const Program& b, KeyOf key_of) {
  std::map<decltype(key_of(a.instructions[0])), int> counts;
  for (const Instruction& instruction : a.instructions) ++counts[key_of(instruction)];
  for (const Instruction& instruction : b.instructions) --counts[key_of(instruction)];
  std::erase_if(counts, [](const auto& entry) { return entry.second == 0; });
  return counts;
}

// Sources and views come and go with the operations that use them, so they are named last.
bool is_incidental(Prim prim) {
  return info(prim).category == Category::Source || info(prim).category == Category::View;
}

std::optional<Difference> in_operations(const Program& program, const Program& earlier) {
  const auto counts = surplus(program, earlier, [](const Instruction& i) { return i.prim; });
  if (counts.empty()) return std::nullopt;
  std::vector<std::pair<Prim, int>> changes(counts.begin(), counts.end());
  std::ranges::stable_sort(changes, {}, [](const auto& change) {
    return std::pair(is_incidental(change.first), -std::abs(change.second));
  });
  std::string list;
  for (const auto& [prim, count] :
       ArrayRef<std::pair<Prim, int>>(changes).take_front(kListedPrims)) {
    list += text(list.empty() ? "" : ", ", std::abs(count), count > 0 ? " more " : " fewer ",
                 info(prim).name);
  }
  if (changes.size() > kListedPrims) list += ", among other changes";
  const bool is_only_views = is_incidental(changes.front().first);
  return Difference{is_only_views ? "sizes" : "operations", "it has " + list};
}

std::optional<Difference> in_instruction(const Instruction& now, const Instruction& was, int id) {
  const std::string name = text(info(now.prim).name, " %", id);
  if (now.prim != was.prim || now.operands != was.operands) {
    return Difference{"wiring",
                      text("the same operations are connected in another way, from ", name, " on")};
  }
  if (now.dtype != was.dtype) {
    return Difference{"dtype",
                      text(name, " is ", name_of(now.dtype), ", not ", name_of(was.dtype))};
  }
  if (now.numerics != was.numerics) {
    return Difference{
        "settings",
        text(name, " has another precision, or another demand for deterministic algorithms")};
  }
  if (now.rank() != was.rank()) {
    return Difference{"rank", text(name, " has rank ", now.rank(), ", not ", was.rank())};
  }
  if (now.prim == Prim::Constant && now.bits != was.bits) {
    return Difference{"constant", text(name, " is ", bits_to_double(now.bits, now.dtype), ", not ",
                                       bits_to_double(was.bits, was.dtype))};
  }
  if (now.attrs != was.attrs) {
    return Difference{"dimensions", text(name, " has other dimensions or options")};
  }
  return std::nullopt;
}

}  // namespace

int distance(const Program& a, const Program& b) {
  int total = 0;
  const auto key_of = [](const Instruction& i) { return std::tuple(i.prim, i.dtype, i.rank()); };
  for (const auto& entry : surplus(a, b, key_of)) total += std::abs(entry.second);
  for (const auto& entry : surplus(a, b, [](const Instruction& i) { return i.prim; })) {
    // An operation that is missing weighs more than one of another dtype or rank.
    total += 2 * std::abs(entry.second);
  }
  return total;
}

Difference first_difference(const Program& program, const Program& earlier) {
  if (auto found = in_operations(program, earlier)) return *found;
  for (int id = 0; id < count_of(program.instructions); ++id) {
    if (auto found = in_instruction(program.instructions[id], earlier.instructions[id], id))
      return *found;
  }
  if (program.outputs != earlier.outputs) {
    return {"kept", text("other results are still in use: ", program.outputs.size(),
                         " in place of ", earlier.outputs.size())};
  }
  if (!std::ranges::equal(program.instructions, earlier.instructions, {}, &Instruction::donated,
                          &Instruction::donated)) {
    return {"kept", "other inputs are still in use afterwards"};
  }
  return {"sizes", "a size is 1, or depends on data, in only one of them"};
}

}  // namespace bellows
