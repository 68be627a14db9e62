#pragma once

#include <llvm/IR/IRBuilder.h>

#include <span>

#include "bellows/backends/cpu/target/host.h"

/// Notation for writing the math functions as formulas. Each operation emits one instruction.
namespace bellows::cpu::math {

/// A scalar or vector of floats, of integers as wide as those, or of truth values.
class Lanes {
 public:
  Lanes(llvm::IRBuilderBase& builder, llvm::Value* value) : builder_(&builder), value_(value) {}

  llvm::IRBuilderBase& builder() const { return *builder_; }
  llvm::Value* value() const { return value_; }
  llvm::Type* type() const { return value_->getType(); }
  bool is_float() const { return type()->isFPOrFPVectorTy(); }

  int count() const {
    const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type());
    return vector ? static_cast<int>(vector->getNumElements()) : 1;
  }

  Lanes with(llvm::Value* value) const { return {*builder_, value}; }

  /// A constant of this type.
  Lanes splat(double number) const {
    if (is_float()) return with(llvm::ConstantFP::get(type(), number));
    return with(llvm::ConstantInt::getSigned(type(), static_cast<int64_t>(number)));
  }

  Lanes bits() const {
    return cast(llvm::Instruction::BitCast, builder_->getIntNTy(type()->getScalarSizeInBits()));
  }
  Lanes from_bits() const { return cast(llvm::Instruction::BitCast, float_as_wide()); }
  Lanes to_float() const { return cast(llvm::Instruction::SIToFP, float_as_wide()); }
  Lanes widened() const { return cast(llvm::Instruction::FPExt, builder_->getDoubleTy()); }
  Lanes narrowed() const { return cast(llvm::Instruction::FPTrunc, builder_->getFloatTy()); }

 private:
  llvm::Type* float_as_wide() const {
    return type()->getScalarSizeInBits() == 32 ? builder_->getFloatTy() : builder_->getDoubleTy();
  }

  Lanes cast(llvm::Instruction::CastOps how, llvm::Type* element) const {
    return with(builder_->CreateCast(how, value_, type()->getWithNewType(element)));
  }

  llvm::IRBuilderBase* builder_;
  llvm::Value* value_;
};

/// Lanes, or a number that takes the type of the other operand.
class Operand {
 public:
  Operand(Lanes lanes) : value_(lanes.value()) {}
  Operand(double number) : number_(number) {}

  llvm::Value* beside(Lanes other) const { return value_ ? value_ : other.splat(number_).value(); }

 private:
  llvm::Value* value_ = nullptr;
  double number_ = 0;
};

inline Lanes binary(llvm::Instruction::BinaryOps how, Lanes a, Operand b) {
  return a.with(a.builder().CreateBinOp(how, a.value(), b.beside(a)));
}

inline Lanes compare(llvm::CmpInst::Predicate how, Lanes a, Operand b) {
  return a.with(a.builder().CreateCmp(how, a.value(), b.beside(a)));
}

inline Lanes operator+(Lanes a, Operand b) {
  return binary(a.is_float() ? llvm::Instruction::FAdd : llvm::Instruction::Add, a, b);
}
inline Lanes operator-(Lanes a, Operand b) {
  return binary(a.is_float() ? llvm::Instruction::FSub : llvm::Instruction::Sub, a, b);
}
inline Lanes operator*(Lanes a, Operand b) { return binary(llvm::Instruction::FMul, a, b); }
inline Lanes operator/(Lanes a, Operand b) { return binary(llvm::Instruction::FDiv, a, b); }
inline Lanes operator&(Lanes a, Operand b) { return binary(llvm::Instruction::And, a, b); }
inline Lanes operator|(Lanes a, Operand b) { return binary(llvm::Instruction::Or, a, b); }
inline Lanes operator^(Lanes a, Operand b) { return binary(llvm::Instruction::Xor, a, b); }
inline Lanes operator<<(Lanes a, int count) { return binary(llvm::Instruction::Shl, a, count); }
inline Lanes operator>>(Lanes a, int count) { return binary(llvm::Instruction::AShr, a, count); }
inline Lanes operator-(Lanes a) { return a.with(a.builder().CreateFNeg(a.value())); }
inline Lanes operator!(Lanes a) { return a.with(a.builder().CreateNot(a.value())); }

// As in C++, comparisons with NaN are false.
inline Lanes operator<(Lanes a, Operand b) {
  return compare(a.is_float() ? llvm::CmpInst::FCMP_OLT : llvm::CmpInst::ICMP_SLT, a, b);
}
inline Lanes operator>(Lanes a, Operand b) { return compare(llvm::CmpInst::FCMP_OGT, a, b); }
inline Lanes equal(Lanes a, Operand b) { return compare(llvm::CmpInst::FCMP_OEQ, a, b); }

inline Lanes select(Lanes condition, Operand if_true, Lanes if_false) {
  return if_false.with(if_false.builder().CreateSelect(condition.value(), if_true.beside(if_false),
                                                       if_false.value()));
}

// These pass NaN on, and are one instruction on x86.
inline Lanes at_most(Lanes x, double limit) { return select(x > limit, limit, x); }
inline Lanes at_least(Lanes x, double limit) { return select(x < limit, limit, x); }

inline Lanes abs(Lanes x) {
  return x.with(x.builder().CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x.value()));
}
inline Lanes trunc(Lanes x) {
  return x.with(x.builder().CreateUnaryIntrinsic(llvm::Intrinsic::trunc, x.value()));
}

/// a * b + c, fused where the processor can.
inline Lanes multiply_add(Lanes a, Operand b, Operand c) {
  return a.with(a.builder().CreateIntrinsic(llvm::Intrinsic::fmuladd, {a.type()},
                                            {a.value(), b.beside(a), c.beside(a)}));
}

/// a * b + c in float, for where the product must not be rounded on any processor.
inline Lanes fused_multiply_add(Lanes a, Operand b, Operand c) {
  if (instruction_set() != InstructionSet::Sse) return multiply_add(a, b, c);
  const Lanes wide_b = a.with(b.beside(a)).widened();
  const Lanes wide_c = a.with(c.beside(a)).widened();
  return multiply_add(a.widened(), wide_b, wide_c).narrowed();
}

/// The sum of terms[i] * x^i.
inline Lanes polynomial(Lanes x, std::span<const double> terms) {
  Lanes sum = x.splat(terms.back());
  for (size_t i = terms.size() - 1; i-- > 0;) sum = multiply_add(sum, x, terms[i]);
  return sum;
}

}  // namespace bellows::cpu::math
