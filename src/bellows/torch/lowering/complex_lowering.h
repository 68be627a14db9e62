#pragma once

#include "bellows/torch/lowering/lowering.h"

// An operator can have a second lowering, for calls with a complex tensor, number or dtype. It
// works on real and imaginary parts, and gives a Result that has both.

namespace bellows {

/// A Tensor or a Scalar argument, which may also be real. Each part has the argument's shape and
/// strides, and promotes among reals just as the argument does among complex numbers.
struct ComplexOperand {
  Operand real;
  Operand imaginary;
  bool is_complex;
};

/// A `ScalarType` argument, which may also be real.
struct ComplexType {
  DType part;
  bool is_complex;
};

/// The operator's ordinary lowering, on the arguments of this call. As a parameter it comes last.
class RealForm {
 public:
  RealForm(const c10::IValue* arguments, int count, const LoweredOperator& op)
      : arguments_(arguments), count_(count), op_(&op) {}

  /// Each Tensor and Scalar reads as `project` says, and a complex dtype as that of its parts.
  Results operator()(Projection project) const;

  /// What the schema calls an argument.
  std::string_view name_at(int position) const;
  /// The `dtype` argument, if there is one and it is given.
  std::optional<ComplexType> dtype() const;

 private:
  const c10::IValue* arguments_;
  int count_;
  const LoweredOperator* op_;
};

template <>
RealForm Call::get<RealForm>(int position) const;

bool register_complex_lowering(Lowering lowering, std::initializer_list<std::string_view> names);

/// As LOWER, for operators that have an ordinary lowering too.
#define LOWER_COMPLEX(function, ...)                                                 \
  [[maybe_unused]] const bool BELLOWS_JOIN(lowered_, __LINE__) =                     \
      ::bellows::register_complex_lowering(::bellows::detail::lowering_of<function>, \
                                           {__VA_ARGS__})

}  // namespace bellows
