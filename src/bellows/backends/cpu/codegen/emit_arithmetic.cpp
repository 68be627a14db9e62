#include <llvm/IR/Intrinsics.h>

#include "bellows/backends/cpu/codegen/emit_values.h"
#include "bellows/backends/cpu/codegen/vector_math.h"
#include "bellows/support/error.h"

namespace bellows::cpu {
namespace {

using llvm::Value;

llvm::Type* shaped_like(Value* x, llvm::Type* element) {
  return x->getType()->getWithNewType(element);
}

Value* integer(Value* like, int64_t value) {
  const unsigned width = like->getType()->getScalarSizeInBits();
  return llvm::ConstantInt::get(like->getType(), llvm::APInt(64, value).trunc(width));
}

Value* widen(Builder& builder, Value* x, DType from) {
  llvm::Type* wide = shaped_like(x, builder.getFloatTy());
  if (from == DType::F16) {
    return builder.CreateFPExt(builder.CreateBitCast(x, shaped_like(x, builder.getHalfTy())), wide);
  }
  Value* bits = builder.CreateZExt(x, shaped_like(x, builder.getInt32Ty()));
  return builder.CreateBitCast(builder.CreateShl(bits, 16), wide);
}

Value* narrow(Builder& builder, Value* x, DType to) {
  llvm::Type* type = shaped_like(x, builder.getInt16Ty());
  if (to == DType::F16) {
    return builder.CreateBitCast(builder.CreateFPTrunc(x, shaped_like(x, builder.getHalfTy())),
                                 type);
  }
  Value* bits = builder.CreateBitCast(x, shaped_like(x, builder.getInt32Ty()));
  Value* to_even = builder.CreateAnd(builder.CreateLShr(bits, 16), 1);
  Value* rounded = builder.CreateAdd(bits, builder.CreateAdd(to_even, integer(bits, 0x7fff)));
  Value* result = builder.CreateSelect(builder.CreateFCmpUNO(x, x), integer(bits, 0x7fc0),
                                       builder.CreateLShr(rounded, 16));
  return builder.CreateTrunc(result, type);
}

Value* float_extreme(Builder& builder, bool is_max, Value* a, Value* b) {
  // The first select is one instruction on x86, and already passes on a NaN in its second operand.
  if (llvm::isa<llvm::Constant>(b)) std::swap(a, b);
  Value* a_wins = is_max ? builder.CreateFCmpOGT(a, b) : builder.CreateFCmpOLT(a, b);
  Value* result = builder.CreateSelect(a_wins, a, b);
  Value* a_is_nan = builder.CreateFCmpUNO(a, a);
  const auto* known = llvm::dyn_cast<llvm::Constant>(a_is_nan);
  return known && known->isNullValue() ? result : builder.CreateSelect(a_is_nan, a, result);
}

Value* float_op(Builder& builder, Prim prim, Value* a, Value* b) {
  const auto intrinsic = [&](llvm::Intrinsic::ID id) {
    return builder.CreateUnaryIntrinsic(id, a);
  };
  switch (prim) {
    case Prim::Neg:
      return builder.CreateFNeg(a);
    case Prim::Abs:
      return intrinsic(llvm::Intrinsic::fabs);
    case Prim::Sqrt:
      return intrinsic(llvm::Intrinsic::sqrt);
    case Prim::Floor:
      return intrinsic(llvm::Intrinsic::floor);
    case Prim::Ceil:
      return intrinsic(llvm::Intrinsic::ceil);
    case Prim::Round:
      return intrinsic(llvm::Intrinsic::nearbyint);
    case Prim::Trunc:
      return intrinsic(llvm::Intrinsic::trunc);
    case Prim::Add:
      return builder.CreateFAdd(a, b);
    case Prim::Sub:
      return builder.CreateFSub(a, b);
    case Prim::Mul:
      return builder.CreateFMul(a, b);
    case Prim::Div:
      return builder.CreateFDiv(a, b);
    case Prim::Max:
    case Prim::Min:
      return float_extreme(builder, prim == Prim::Max, a, b);
    case Prim::Eq:
      return builder.CreateFCmpOEQ(a, b);
    case Prim::Ne:
      return builder.CreateFCmpUNE(a, b);
    case Prim::Lt:
      return builder.CreateFCmpOLT(a, b);
    case Prim::Le:
      return builder.CreateFCmpOLE(a, b);
    default:
      ensure(info(prim).category == Category::Math, info(prim).name, " does not take floats");
      return emit_math(builder, prim, a, b);
  }
}

// The processor traps on a divisor of 0, and on the least integer divided by -1.
Value* divide(Builder& builder, bool is_remainder, bool is_signed, Value* a, Value* b) {
  Value* is_zero = builder.CreateICmpEQ(b, integer(b, 0));
  if (!is_signed) {
    Value* divisor = builder.CreateSelect(is_zero, integer(b, 1), b);
    return is_remainder ? builder.CreateURem(a, divisor) : builder.CreateUDiv(a, divisor);
  }
  Value* negates = builder.CreateICmpEQ(b, integer(b, -1));
  Value* divisor = builder.CreateSelect(builder.CreateOr(is_zero, negates), integer(b, 1), b);
  if (is_remainder) return builder.CreateSRem(a, divisor);
  return builder.CreateSelect(negates, builder.CreateNeg(a), builder.CreateSDiv(a, divisor));
}

Value* shift(Builder& builder, Prim prim, bool is_signed, Value* a, Value* count) {
  const int64_t width = a->getType()->getScalarSizeInBits();
  Value* in_range = builder.CreateICmpULT(count, integer(a, width));
  if (prim == Prim::ShiftRight && is_signed) {
    return builder.CreateAShr(a, builder.CreateSelect(in_range, count, integer(a, width - 1)));
  }
  Value* shifted =
      prim == Prim::ShiftLeft ? builder.CreateShl(a, count) : builder.CreateLShr(a, count);
  return builder.CreateSelect(in_range, shifted, integer(a, 0));
}

Value* integer_op(Builder& builder, Prim prim, bool is_signed, Value* a, Value* b) {
  const auto less = [&](Value* x, Value* y) {
    return is_signed ? builder.CreateICmpSLT(x, y) : builder.CreateICmpULT(x, y);
  };
  const bool is_bool = a->getType()->getScalarSizeInBits() == 1;
  switch (prim) {
    case Prim::Neg:
      return builder.CreateNeg(a);
    case Prim::Abs:
      return builder.CreateSelect(less(a, integer(a, 0)), builder.CreateNeg(a), a);
    case Prim::Not:
      return builder.CreateNot(a);
    case Prim::Add:
      return builder.CreateAdd(a, b);
    case Prim::Sub:
      return builder.CreateSub(a, b);
    case Prim::Mul:
      return builder.CreateMul(a, b);
    case Prim::Div:
    case Prim::Rem:
      return divide(builder, prim == Prim::Rem, is_signed, a, b);
    case Prim::Max:
      return is_bool ? builder.CreateOr(a, b) : builder.CreateSelect(less(a, b), b, a);
    case Prim::Min:
      return is_bool ? builder.CreateAnd(a, b) : builder.CreateSelect(less(a, b), a, b);
    case Prim::And:
      return builder.CreateAnd(a, b);
    case Prim::Or:
      return builder.CreateOr(a, b);
    case Prim::Xor:
      return builder.CreateXor(a, b);
    case Prim::ShiftLeft:
    case Prim::ShiftRight:
    case Prim::ShiftRightLogical:
      return shift(builder, prim, is_signed, a, b);
    case Prim::Eq:
      return builder.CreateICmpEQ(a, b);
    case Prim::Ne:
      return builder.CreateICmpNE(a, b);
    case Prim::Lt:
      return less(a, b);
    case Prim::Le:
      return is_signed ? builder.CreateICmpSLE(a, b) : builder.CreateICmpULE(a, b);
    default:
      fail(ErrorKind::Internal, info(prim).name, " does not take integers");
  }
}

}  // namespace

llvm::Type* memory_type(Builder& builder, DType dtype) {
  if (dtype == DType::F32) return builder.getFloatTy();
  if (dtype == DType::F64) return builder.getDoubleTy();
  return builder.getIntNTy(8 * byte_size(dtype));
}

llvm::Type* register_type(Builder& builder, DType dtype) {
  return dtype == DType::Bool ? builder.getInt1Ty() : memory_type(builder, dtype);
}

Value* from_bits(Builder& builder, Value* bits, DType dtype) {
  llvm::Type* type = register_type(builder, dtype);
  return builder.CreateBitCast(
      builder.CreateTrunc(bits, builder.getIntNTy(type->getScalarSizeInBits())), type);
}

Value* emit_cast(Builder& builder, Value* x, DType from, DType to) {
  if (from == to) return x;
  if (is_narrow_float(from)) return emit_cast(builder, widen(builder, x, from), DType::F32, to);
  if (is_narrow_float(to)) return narrow(builder, emit_cast(builder, x, from, DType::F32), to);
  llvm::Type* type = shaped_like(x, register_type(builder, to));
  Value* zero = llvm::Constant::getNullValue(x->getType());
  if (to == DType::Bool)
    return is_float(from) ? builder.CreateFCmpUNE(x, zero) : builder.CreateICmpNE(x, zero);
  if (from == DType::Bool && is_float(to)) {
    return builder.CreateSelect(x, llvm::ConstantFP::get(type, 1), llvm::ConstantFP::get(type, 0));
  }
  if (!is_float(from)) {
    if (!is_float(to)) return builder.CreateIntCast(x, type, is_signed(from));
    return is_signed(from) ? builder.CreateSIToFP(x, type) : builder.CreateUIToFP(x, type);
  }
  if (is_float(to)) return builder.CreateFPCast(x, type);
  // Out of range the conversion is poison, which freezing turns into what the processor gives.
  llvm::Type* wide = to == DType::I32 ? type : shaped_like(x, builder.getInt64Ty());
  return builder.CreateTrunc(builder.CreateFreeze(builder.CreateFPToSI(x, wide)), type);
}

Value* emit_elementwise(Builder& builder, Prim prim, DType from, DType to,
                        ArrayRef<Value*> operands) {
  Value* a = operands[0];
  Value* b = operands.size() > 1 ? operands[1] : nullptr;
  if (prim == Prim::Select) return builder.CreateSelect(a, b, operands[2]);
  if (prim == Prim::Cast) return emit_cast(builder, a, from, to);
  if (prim == Prim::Bitcast)
    return builder.CreateBitCast(a, shaped_like(a, register_type(builder, to)));
  ensure(!is_narrow_float(from), info(prim).name, " does not take narrow floats");
  return is_float(from) ? float_op(builder, prim, a, b)
                        : integer_op(builder, prim, is_signed(from), a, b);
}

}  // namespace bellows::cpu
