#include "bellows/backends/pjrt/loops/changing_loops.h"

#include <llvm/ADT/Hashing.h>

namespace bellows::pjrt {
namespace {

constexpr size_t kRemembered = 1024;
// Fewer are common without a loop, as with a last batch or a second model.
constexpr size_t kLengthsCompiledWhole = 3;
// By then, running fragments one by one has cost about as much as a compile of the whole.
constexpr int kRunsInFragments = 200;

std::vector<size_t> kinds_of_instruction(const Program& program) {
  std::set<size_t> kinds;
  for (const Instruction& instruction : program.instructions) {
    kinds.insert(llvm::hash_combine(instruction.prim, instruction.dtype, instruction.rank(),
                                    instruction.attrs.packed()));
  }
  return {kinds.begin(), kinds.end()};
}

template <typename Number>
std::vector<Number> picked(const std::vector<Number>& numbers, ArrayRef<int> positions) {
  std::vector<Number> result;
  result.reserve(positions.size());
  for (const int position : positions) result.push_back(numbers[position]);
  return result;
}

}  // namespace

// It takes none of its inputs' memory, so they all survive a failure on the way.
class ChangingLoops::InFragments final : public Executable {
 public:
  InFragments(ChangingLoops& loops, Program program)
      : loops_(loops),
        program_(without_long_concatenations(program)),
        fragments_(cut_into_fragments(program_)),
        whole_(loops.compile_whole_(std::move(program))) {}

  Outcome run(Arguments& arguments, StageTimer& timer) override {
    if (runs_ == kRunsInFragments) return whole_->run(arguments, timer);
    ++loops_.runs_;
    Outcome outcome{.planned = runs_++ == 0};
    const std::vector<int64_t> sizes = values_of_terms(program_, arguments.slots);
    std::vector<BufferRef> values(program_.instructions.size());
    for (const Fragment& fragment : fragments_) {
      Arguments own{
          {picked(sizes, fragment.slots), picked(arguments.parameters, fragment.parameters)}};
      for (const int id : fragment.inputs) {
        const Instruction& source = program_.instructions[id];
        own.inputs.push_back(
            (source.prim == Prim::Input ? arguments.inputs[source.argument] : values[id]).share());
      }
      for (const int id : fragment.last_used) values[id] = {};
      Outcome part =
          loops_.executable_for(fragment.key, picked(sizes, fragment.dimensions)).run(own, timer);
      outcome.planned |= part.planned;
      outcome.compiled |= part.compiled;
      if (part.failure) {
        outcome.failure = Failure{.instruction = Failure::kAll, .error = part.failure->error};
        return outcome;
      }
      values[fragment.result] = std::move(part.outputs[0]);
    }
    for (const int id : program_.outputs) outcome.outputs.push_back(std::move(values[id]));
    return outcome;
  }

 private:
  ChangingLoops& loops_;
  Program program_;
  std::vector<Fragment> fragments_;
  /// It compiles at its first run.
  std::unique_ptr<Executable> whole_;
  int runs_ = 0;
};

ChangingLoops::ChangingLoops(Compiler compile_whole)
    : compile_whole_(std::move(compile_whole)), lengths_(kRemembered), fragments_(kRemembered) {}

std::unique_ptr<Executable> ChangingLoops::prepare(Program program) {
  if (!can_be_fragmented(program) || !is_another_length(program)) {
    return compile_whole_(std::move(program));
  }
  return std::make_unique<InFragments>(*this, std::move(program));
}

bool ChangingLoops::is_another_length(const Program& program) {
  std::vector<size_t> kinds = kinds_of_instruction(program);
  const size_t length = program.instructions.size();
  // In a loop, most instructions are of a kind that came before.
  if (length < 2 * kinds.size()) return false;
  std::set<size_t>* lengths = lengths_.find(kinds);
  if (lengths == nullptr) lengths = &lengths_.insert(std::move(kinds), {});
  if (lengths->size() < kLengthsCompiledWhole) lengths->insert(length);
  return !lengths->contains(length);
}

Executable& ChangingLoops::executable_for(const Key& key, const std::vector<int64_t>& dimensions) {
  Variants* variants = fragments_.find(key);
  if (variants == nullptr) variants = &fragments_.insert(key, {.first_run = runs_});
  const bool is_own = variants->first_run == runs_ || variants->by_dimensions.contains(dimensions);
  std::unique_ptr<Executable>& executable =
      is_own ? variants->by_dimensions[dimensions] : variants->general;
  if (!executable) executable = compile_whole_(decode(key));
  return *executable;
}

}  // namespace bellows::pjrt
