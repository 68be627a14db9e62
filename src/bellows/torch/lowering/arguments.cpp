// From a dispatcher's stack to the parameter types of lowerings.

#include <ATen/core/ivalue.h>

#include "bellows/runtime/recording/dynamic_sizes.h"
#include "bellows/torch/device/generator.h"
#include "bellows/torch/lowering/lowering.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/sym_nodes.h"

namespace bellows {
namespace {

using c10::IValue;

template <typename T>
struct As {};

Size convert(const IValue& value, As<Size> /*type*/) {
  return value.isInt() ? Size(value.toInt()) : to_size(value.toSymInt());
}

Operand convert(const IValue& value, As<Operand> /*type*/) {
  if (value.isTensor()) return Operand(value.unsafeToTensorImpl());
  if (value.isDouble()) return Operand::of_number(value.toDouble());
  if (value.isBool()) return Operand::of_number(value.toBool());
  if (value.isInt()) return Operand::of_number(value.toInt());
  if (value.isSymFloat())
    return Operand::of_symbolic_number(to_value(value.toSymFloat()), std::nullopt);
  require(value.isSymInt() || value.isSymBool());
  const Size size = value.isSymInt() ? to_size(value.toSymInt()) : to_size(value.toSymBool());
  return Operand::of_symbolic_number(
      cast(size_value(size), value.isSymInt() ? DType::I64 : DType::Bool), size);
}

int64_t convert(const IValue& value, As<int64_t> /*type*/) {
  return force(convert(value, As<Size>()));
}
bool convert(const IValue& value, As<bool> /*type*/) { return value.toBool(); }
Ignored convert(const IValue& /*value*/, As<Ignored> /*type*/) { return {}; }
std::string_view convert(const IValue& value, As<std::string_view> /*type*/) {
  return value.toStringView();
}

double convert(const IValue& value, As<double> /*type*/) {
  require(value.isDouble() || value.isInt() || value.isBool());
  return value.toScalar().toDouble();
}

DType convert(const IValue& value, As<DType> /*type*/) {
  const auto dtype =
      to_dtype(value.isTensor() ? value.toTensor().scalar_type() : value.toScalarType());
  if (!dtype) decline();
  return *dtype;
}

MemoryFormat convert(const IValue& value, As<MemoryFormat> /*type*/) {
  return static_cast<MemoryFormat>(value.toMemoryFormat());
}

RandomSource convert(const IValue& value, As<RandomSource> /*type*/) {
  return RandomSource(value.isGenerator() ? &value : nullptr);
}

template <typename T>
std::optional<T> convert(const IValue& value, As<std::optional<T>> /*type*/);

template <typename List>
List convert_list(const IValue& value) {
  List list;
  list.reserve(value.toListRef().size());
  for (const IValue& element : value.toListRef())
    list.push_back(convert(element, As<typename List::value_type>()));
  return list;
}

template <typename T, unsigned N>
llvm::SmallVector<T, N> convert(const IValue& value, As<llvm::SmallVector<T, N>> /*type*/) {
  return convert_list<llvm::SmallVector<T, N>>(value);
}

template <typename T>
std::vector<T> convert(const IValue& value, As<std::vector<T>> /*type*/) {
  return convert_list<std::vector<T>>(value);
}

template <typename T>
std::optional<T> convert(const IValue& value, As<std::optional<T>> /*type*/) {
  if (value.isNone() || (value.isTensor() && !value.toTensor().defined())) return std::nullopt;
  return convert(value, As<T>());
}

}  // namespace

template <typename T>
T Call::get(int position) const {
  static const IValue none;
  return convert(position < count_ ? arguments_[position] : none, As<T>());
}

#define BELLOWS_ARGUMENT(...)                             \
  template __VA_ARGS__ Call::get<__VA_ARGS__>(int) const; \
  template std::optional<__VA_ARGS__> Call::get<std::optional<__VA_ARGS__>>(int) const

BELLOWS_ARGUMENT(Operand);
BELLOWS_ARGUMENT(Size);
BELLOWS_ARGUMENT(Shape);
BELLOWS_ARGUMENT(Ints);
BELLOWS_ARGUMENT(DType);
BELLOWS_ARGUMENT(MemoryFormat);
BELLOWS_ARGUMENT(int64_t);
BELLOWS_ARGUMENT(double);
BELLOWS_ARGUMENT(bool);
BELLOWS_ARGUMENT(std::string_view);
BELLOWS_ARGUMENT(Ignored);
BELLOWS_ARGUMENT(RandomSource);
BELLOWS_ARGUMENT(std::vector<Operand>);
BELLOWS_ARGUMENT(std::vector<std::optional<Operand>>);
BELLOWS_ARGUMENT(std::vector<bool>);
BELLOWS_ARGUMENT(std::vector<double>);
BELLOWS_ARGUMENT(std::vector<int64_t>);

Value RandomSource::next_seed() const {
  const auto* given = generator_
                          ? static_cast<const c10::GeneratorImpl*>(generator_->internalToPointer())
                          : nullptr;
  // A generator of the CPU draws its own stream, through the fallback.
  require(!given || given->device().type() == kDeviceType);
  return parameter(draw_seed(given), DType::I64);
}

}  // namespace bellows
