#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "bellows/ir/graph/expression.h"
#include "bellows/torch/lowering/operand.h"
#include "bellows/torch/tensor/decline.h"

// An ATen operator costs one function from its arguments to values, and a LOWER line. This header
// includes nothing of PyTorch's, which keeps the files in ops/ quick to build.

namespace c10 {
struct IValue;
}

namespace bellows {

struct ComplexOperand;
struct LoweredOperator;

/// One returned tensor. A null value is an undefined tensor.
struct Result {
  Result() = default;
  Result(Value value, Layout layout = {})  // NOLINT(google-explicit-constructor)
      : value(std::move(value)), layout(std::move(layout)) {}

  Value value;
  Layout layout;
  /// Set for a complex tensor, whose real part is then `value`.
  Value imaginary;
};

/// All returns in order, or the elements of a returned list.
using Results = SmallVector<Result, 3>;

// Parameter types for a schema's arguments, beside Operand, Size (SymInt), Shape (SymInt[]), DType,
// int64_t, double, bool, std::string_view, and std::optional and std::vector of these. A SymInt
// read as int64_t is forced. An undefined tensor reads as nullopt. A dtype that the graph lacks
// makes the lowering decline.
using Ints = SmallVector<int64_t, 6>;

enum class MemoryFormat : uint8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };

/// Takes the place of a `layout`, `device`, `pin_memory` or `non_blocking` argument, or of any
/// other that does not matter. Calls for another layout or device never reach a lowering.
struct Ignored {};

/// A `Generator?` argument, which stands for the default generator when it is None.
class RandomSource {
 public:
  explicit RandomSource(const c10::IValue* generator = nullptr) : generator_(generator) {}
  /// Advances the generator, and gives a rank-0 I64 parameter to use as the seed of ir/random.h.
  Value next_seed() const;

 private:
  const c10::IValue* generator_;
};

/// Gives the real operand that stands for an argument of a complex call. See complex_lowering.h.
using Projection = FunctionRef<Operand(const ComplexOperand& argument, int position)>;

/// The arguments of one call, without those of `out=`.
class Call {
 public:
  Call(const c10::IValue* arguments, int count, const LoweredOperator* op = nullptr,
       Projection projection = nullptr)
      : arguments_(arguments), count_(count), op_(op), projection_(projection) {}

  /// A position past the last argument reads as None, so that overloads with fewer arguments can
  /// share a function whose last parameters are optional. Defined for the types above.
  template <typename T>
  T get(int position) const;

 private:
  const c10::IValue* arguments_;
  int count_;
  const LoweredOperator* op_;
  Projection projection_;
};

using Lowering = Results (*)(const Call&);

/// Names are ATen's, as in "add.Tensor" or "relu". The in-place and `out=` overloads with the same
/// arguments are derived. An in-place name may be given too: its result is written to `self`.
/// Another library's operator has its namespace, as in "torchvision::nms".
bool register_lowering(Lowering lowering, std::initializer_list<std::string_view> names);

namespace detail {

template <typename Return, typename... Parameters, size_t... Positions>
Results invoke(Return (*function)(Parameters...), [[maybe_unused]] const Call& call,
               std::index_sequence<Positions...> /*positions*/) {
  if constexpr (std::is_void_v<Return>) {
    function(call.get<std::decay_t<Parameters>>(Positions)...);
    return {};
  } else if constexpr (std::is_same_v<Return, Results>) {
    return function(call.get<std::decay_t<Parameters>>(Positions)...);
  } else {
    return {Result(function(call.get<std::decay_t<Parameters>>(Positions)...))};
  }
}

template <typename Return, typename... Parameters>
Results invoke(Return (*function)(Parameters...), const Call& call) {
  return invoke(function, call, std::index_sequence_for<Parameters...>());
}

template <auto Function>
Results lowering_of(const Call& call) {
  return invoke(Function, call);
}

}  // namespace detail

#define BELLOWS_JOIN_NOW(a, b) a##b
#define BELLOWS_JOIN(a, b) BELLOWS_JOIN_NOW(a, b)

/// Registers a function that returns Value, Result, Results or nothing. Its parameters are the
/// schema's first arguments, in order. It runs under the graph's lock.
#define LOWER(function, ...)                                     \
  [[maybe_unused]] const bool BELLOWS_JOIN(lowered_, __LINE__) = \
      ::bellows::register_lowering(::bellows::detail::lowering_of<function>, {__VA_ARGS__})

}  // namespace bellows
