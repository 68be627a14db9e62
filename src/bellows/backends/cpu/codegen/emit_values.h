#pragma once

#include <llvm/IR/IRBuilder.h>

#include "bellows/ir/dtype.h"
#include "bellows/ir/prim.h"
#include "bellows/support/containers.h"

// Values in registers are scalars or vectors. A Bool is an i1, and a narrow float is its i16 bits.

namespace bellows::cpu {

using Builder = llvm::IRBuilder<>;

llvm::Type* register_type(Builder& builder, DType dtype);
llvm::Type* memory_type(Builder& builder, DType dtype);

/// A value from its bits in the low end of an i64.
llvm::Value* from_bits(Builder& builder, llvm::Value* bits, DType dtype);

llvm::Value* emit_cast(Builder& builder, llvm::Value* x, DType from, DType to);

/// An elementwise primitive, on operands that are all scalars or all vectors. `from` is the dtype
/// of the last operand.
llvm::Value* emit_elementwise(Builder& builder, Prim prim, DType from, DType to,
                              ArrayRef<llvm::Value*> operands);

/// Where the lanes of a vector lie in memory.
struct VectorAddress {
  DType dtype;
  int count;
  /// The first lane, or a vector of pointers.
  llvm::Value* pointer;
  /// The distance between lanes in elements, if there is one pointer.
  int64_t stride;
  /// Null if all lanes are in use.
  llvm::Value* mask;
};

llvm::Value* emit_load(Builder& builder, const VectorAddress& lanes);
/// Value i goes i elements after each lane's place.
void emit_store(Builder& builder, const VectorAddress& lanes, ArrayRef<llvm::Value*> values);

/// 0, increment, 2 * increment, ... as a vector of `type`.
llvm::Constant* lane_ramp(llvm::Type* type, int lanes, int64_t increment);

}  // namespace bellows::cpu
