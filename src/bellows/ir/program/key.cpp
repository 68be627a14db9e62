#include "bellows/ir/program/key.h"

// A key holds the number of size terms and each of them, the number of instructions and each of
// them, and then the outputs. An instruction is a header, two words for a Constant's bits, and five
// lists, each after its length.

namespace bellows {
namespace {

constexpr int kDTypeShift = 8;
constexpr int32_t kByteMask = 0xff;
constexpr int32_t kDonatedBit = 1 << 16;
constexpr int32_t kDeterministicBit = 1 << 17;
constexpr int kPrecisionShift = 18;
constexpr int32_t kPrecisionMask = 3;
constexpr int kFactorDTypeShift = 24;

int32_t header_bits(Numerics numerics) {
  return (numerics.is_deterministic ? kDeterministicBit : 0) |
         static_cast<int>(numerics.precision) << kPrecisionShift |
         static_cast<int>(numerics.factor_dtype) << kFactorDTypeShift;
}

Numerics numerics_in(int32_t header) {
  return {static_cast<MatmulPrecision>(header >> kPrecisionShift & kPrecisionMask),
          (header & kDeterministicBit) != 0, static_cast<DType>(header >> kFactorDTypeShift)};
}

}  // namespace

KeyWriter::KeyWriter(size_t expected_instructions) {
  sizes_.reserve(kWordsPerSize * expected_instructions);
  code_.reserve(12 * expected_instructions);
  places_.reserve(expected_instructions);
}

void KeyWriter::add_list(ArrayRef<int> list) {
  code_.push_back(count_of(list));
  for (const int item : list) code_.push_back(item);
}

void KeyWriter::add_instruction(const Fields& fields) {
  const int header = count_of(code_);
  code_.push_back(static_cast<int>(fields.prim) | static_cast<int>(fields.dtype) << kDTypeShift |
                  header_bits(fields.numerics));
  if (fields.prim == Prim::Constant) {
    code_.push_back(static_cast<int32_t>(fields.bits));
    code_.push_back(static_cast<int32_t>(fields.bits >> 32));
  }
  add_list(fields.operands);
  add_list(fields.shape);
  places_.push_back({header, count_of(code_) - count_of(fields.shape)});
  add_list(fields.attrs.packed());
  add_list(fields.sizes);
  add_list(fields.after);
}

void KeyWriter::mark_donated(int instruction) { code_[places_[instruction].header] |= kDonatedBit; }

Key KeyWriter::finish(ArrayRef<int> outputs) const {
  Key key;
  key.reserve(2 + sizes_.size() + code_.size() + outputs.size());
  key.push_back(count_of(sizes_) / kWordsPerSize);
  key.insert(key.end(), sizes_.begin(), sizes_.end());
  key.push_back(count_of(places_));
  key.insert(key.end(), code_.begin(), code_.end());
  key.insert(key.end(), outputs.begin(), outputs.end());
  return key;
}

Program decode(const Key& key) {
  auto next = key.begin();
  const auto read_list = [&] {
    const int length = *next++;
    next += length;
    return Dims(next - length, next);
  };
  Program program;
  program.sizes.resize(*next++);
  for (SizeTerm& term : program.sizes) {
    term.kind = static_cast<SizeTerm::Kind>(*next++);
    term.left = *next++;
    term.right = *next++;
  }
  program.instructions.resize(*next++);
  int inputs = 0;
  int parameters = 0;
  for (int id = 0; id < count_of(program.instructions); ++id) {
    Instruction& instruction = program.instructions[id];
    const int32_t header = *next++;
    instruction.origin = id;
    instruction.prim = static_cast<Prim>(header & kByteMask);
    instruction.dtype = static_cast<DType>(header >> kDTypeShift & kByteMask);
    instruction.donated = (header & kDonatedBit) != 0;
    instruction.numerics = numerics_in(header);
    if (instruction.prim == Prim::Input) instruction.argument = inputs++;
    if (instruction.prim == Prim::Parameter) instruction.argument = parameters++;
    if (instruction.prim == Prim::Constant) {
      instruction.bits = static_cast<uint32_t>(*next++);
      instruction.bits |= Bits{static_cast<uint32_t>(*next++)} << 32;
    }
    instruction.operands = read_list();
    instruction.shape = read_list();
    instruction.attrs = Attrs::from_packed(read_list());
    instruction.sizes = read_list();
    instruction.after = read_list();
  }
  program.outputs.assign(next, key.end());
  return program;
}

}  // namespace bellows
