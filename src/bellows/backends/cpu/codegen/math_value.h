#pragma once

#include <llvm/IR/IRBuilder.h>

#include <span>

#include "bellows/backends/cpu/target/host.h"

/// Notation for writing the math functions as formulas. Each operation emits one instruction.
namespace bellows::cpu::math {

/// A scalar or vector of floats, of integers as wide as those, or of truth values.
class MathValue {
 public:
  MathValue(llvm::IRBuilderBase& builder, llvm::Value* value) : builder_(&builder), value_(value) {}

  llvm::IRBuilderBase& builder() const { return *builder_; }
  llvm::Value* value() const { return value_; }
  llvm::Type* type() const { return value_->getType(); }
  bool is_float() const { return type()->isFPOrFPVectorTy(); }

  int count() const {
    const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type());
    return vector ? static_cast<int>(vector->getNumElements()) : 1;
  }

  MathValue with(llvm::Value* value) const { return {*builder_, value}; }

  /// A constant of this type.
  MathValue splat(double number) const {
    if (is_float()) return with(llvm::ConstantFP::get(type(), number));
    return with(llvm::ConstantInt::getSigned(type(), static_cast<int64_t>(number)));
  }

  MathValue bits() const {
    return cast(llvm::Instruction::BitCast, builder_->getIntNTy(type()->getScalarSizeInBits()));
  }
  MathValue from_bits() const { return cast(llvm::Instruction::BitCast, float_as_wide()); }
  MathValue to_float() const { return cast(llvm::Instruction::SIToFP, float_as_wide()); }
  MathValue widened() const { return cast(llvm::Instruction::FPExt, builder_->getDoubleTy()); }
  MathValue narrowed() const { return cast(llvm::Instruction::FPTrunc, builder_->getFloatTy()); }

 private:
  llvm::Type* float_as_wide() const {
    return type()->getScalarSizeInBits() == 32 ? builder_->getFloatTy() : builder_->getDoubleTy();
  }

  MathValue cast(llvm::Instruction::CastOps how, llvm::Type* element) const {
    return with(builder_->CreateCast(how, value_, type()->getWithNewType(element)));
  }

  llvm::IRBuilderBase* builder_;
  llvm::Value* value_;
};

/// MathValue, or a number that takes the type of the other operand.
class Operand {
 public:
  Operand(MathValue lanes) : value_(lanes.value()) {}
  Operand(double number) : number_(number) {}

  llvm::Value* beside(MathValue other) const {
    return value_ ? value_ : other.splat(number_).value();
  }

 private:
  llvm::Value* value_ = nullptr;
  double number_ = 0;
};

inline MathValue binary(llvm::Instruction::BinaryOps how, MathValue a, Operand b) {
  return a.with(a.builder().CreateBinOp(how, a.value(), b.beside(a)));
}

inline MathValue compare(llvm::CmpInst::Predicate how, MathValue a, Operand b) {
  return a.with(a.builder().CreateCmp(how, a.value(), b.beside(a)));
}

inline MathValue operator+(MathValue a, Operand b) {
  return binary(a.is_float() ? llvm::Instruction::FAdd : llvm::Instruction::Add, a, b);
}
inline MathValue operator-(MathValue a, Operand b) {
  return binary(a.is_float() ? llvm::Instruction::FSub : llvm::Instruction::Sub, a, b);
}
inline MathValue operator*(MathValue a, Operand b) { return binary(llvm::Instruction::FMul, a, b); }
inline MathValue operator/(MathValue a, Operand b) { return binary(llvm::Instruction::FDiv, a, b); }
inline MathValue operator&(MathValue a, Operand b) { return binary(llvm::Instruction::And, a, b); }
inline MathValue operator|(MathValue a, Operand b) { return binary(llvm::Instruction::Or, a, b); }
inline MathValue operator^(MathValue a, Operand b) { return binary(llvm::Instruction::Xor, a, b); }
inline MathValue operator<<(MathValue a, int count) {
  return binary(llvm::Instruction::Shl, a, count);
}
inline MathValue operator>>(MathValue a, int count) {
  return binary(llvm::Instruction::AShr, a, count);
}
inline MathValue operator-(MathValue a) { return a.with(a.builder().CreateFNeg(a.value())); }
inline MathValue operator!(MathValue a) { return a.with(a.builder().CreateNot(a.value())); }

// As in C++, comparisons with NaN are false.
inline MathValue operator<(MathValue a, Operand b) {
  return compare(a.is_float() ? llvm::CmpInst::FCMP_OLT : llvm::CmpInst::ICMP_SLT, a, b);
}
inline MathValue operator>(MathValue a, Operand b) {
  return compare(llvm::CmpInst::FCMP_OGT, a, b);
}
inline MathValue equal(MathValue a, Operand b) { return compare(llvm::CmpInst::FCMP_OEQ, a, b); }

inline MathValue select(MathValue condition, Operand if_true, MathValue if_false) {
  return if_false.with(if_false.builder().CreateSelect(condition.value(), if_true.beside(if_false),
                                                       if_false.value()));
}

// These pass NaN on, and are one instruction on x86.
inline MathValue at_most(MathValue x, double limit) { return select(x > limit, limit, x); }
inline MathValue at_least(MathValue x, double limit) { return select(x < limit, limit, x); }

inline MathValue abs(MathValue x) {
  return x.with(x.builder().CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x.value()));
}
inline MathValue trunc(MathValue x) {
  return x.with(x.builder().CreateUnaryIntrinsic(llvm::Intrinsic::trunc, x.value()));
}

/// a * b + c, fused where the processor can.
inline MathValue multiply_add(MathValue a, Operand b, Operand c) {
  return a.with(a.builder().CreateIntrinsic(llvm::Intrinsic::fmuladd, {a.type()},
                                            {a.value(), b.beside(a), c.beside(a)}));
}

/// a * b + c in float, for where the product must not be rounded on any processor.
inline MathValue fused_multiply_add(MathValue a, Operand b, Operand c) {
  if (instruction_set() != InstructionSet::Sse) return multiply_add(a, b, c);
  const MathValue wide_b = a.with(b.beside(a)).widened();
  const MathValue wide_c = a.with(c.beside(a)).widened();
  return multiply_add(a.widened(), wide_b, wide_c).narrowed();
}

/// The sum of terms[i] * x^i.
inline MathValue polynomial(MathValue x, std::span<const double> terms) {
  MathValue sum = x.splat(terms.back());
  for (size_t i = terms.size() - 1; i-- > 0;) sum = multiply_add(sum, x, terms[i]);
  return sum;
}

}  // namespace bellows::cpu::math
