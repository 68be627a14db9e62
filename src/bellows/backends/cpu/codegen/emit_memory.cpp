#include <llvm/Analysis/VectorUtils.h>

#include "bellows/backends/cpu/codegen/emit_values.h"

namespace bellows::cpu {
namespace {

using llvm::Value;

llvm::Align alignment(const VectorAddress& lanes) { return llvm::Align(byte_size(lanes.dtype)); }

llvm::Type* vector_of(Builder& builder, DType dtype, int64_t count) {
  return llvm::FixedVectorType::get(memory_type(builder, dtype), count);
}

Value* lane_pointers(Builder& builder, const VectorAddress& lanes) {
  if (lanes.pointer->getType()->isVectorTy()) return lanes.pointer;
  return builder.CreateGEP(memory_type(builder, lanes.dtype), lanes.pointer,
                           lane_ramp(builder.getInt32Ty(), lanes.count, lanes.stride));
}

Value* load_run(Builder& builder, const VectorAddress& lanes, Value* pointer, int64_t count,
                Value* mask) {
  llvm::Type* type = vector_of(builder, lanes.dtype, count);
  if (!mask) return builder.CreateAlignedLoad(type, pointer, alignment(lanes));
  return builder.CreateMaskedLoad(type, pointer, alignment(lanes), mask,
                                  llvm::Constant::getNullValue(type));
}

// Reads whole vectors and picks the lanes. The last vector ends at the last lane, so that nothing
// beyond it is touched.
Value* load_strided(Builder& builder, const VectorAddress& lanes) {
  llvm::Type* element = memory_type(builder, lanes.dtype);
  const int64_t count = lanes.count;
  const int64_t last_start = (count - 1) * lanes.stride + 1 - count;
  Value* result = llvm::PoisonValue::get(vector_of(builder, lanes.dtype, count));
  for (int64_t lane = 0; lane < count;) {
    const int64_t start = std::min(lane * lanes.stride, last_start);
    Value* run = load_run(builder, lanes, builder.CreateConstGEP1_64(element, lanes.pointer, start),
                          count, nullptr);
    SmallVector<int, 16> picks(count, llvm::PoisonMaskElem);
    for (int done = 0; done < lane; ++done) picks[done] = done;
    for (; lane < count && lane * lanes.stride < start + count; ++lane) {
      picks[lane] = static_cast<int>(count + lane * lanes.stride - start);
    }
    result = builder.CreateShuffleVector(result, run, picks);
  }
  return result;
}

Value* load_bytes(Builder& builder, const VectorAddress& lanes) {
  llvm::Type* element = memory_type(builder, lanes.dtype);
  if (lanes.count == 1) return builder.CreateAlignedLoad(element, lanes.pointer, alignment(lanes));
  if (!lanes.pointer->getType()->isVectorTy()) {
    if (lanes.stride == 1) return load_run(builder, lanes, lanes.pointer, lanes.count, lanes.mask);
    if (lanes.stride == -1) {
      Value* first = builder.CreateGEP(element, lanes.pointer, builder.getInt64(1 - lanes.count));
      Value* mask = lanes.mask ? builder.CreateVectorReverse(lanes.mask) : nullptr;
      return builder.CreateVectorReverse(load_run(builder, lanes, first, lanes.count, mask));
    }
    if (!lanes.mask && lanes.stride > 1 && lanes.stride < lanes.count)
      return load_strided(builder, lanes);
  }
  llvm::Type* type = vector_of(builder, lanes.dtype, lanes.count);
  return builder.CreateMaskedGather(type, lane_pointers(builder, lanes), alignment(lanes),
                                    lanes.mask, llvm::Constant::getNullValue(type));
}

}  // namespace

llvm::Constant* lane_ramp(llvm::Type* type, int lanes, int64_t increment) {
  SmallVector<llvm::Constant*, 16> ramp;
  for (int lane = 0; lane < lanes; ++lane)
    ramp.push_back(llvm::ConstantInt::getSigned(type, lane * increment));
  return llvm::ConstantVector::get(ramp);
}

Value* emit_load(Builder& builder, const VectorAddress& lanes) {
  Value* loaded = load_bytes(builder, lanes);
  return lanes.dtype == DType::Bool ? builder.CreateIsNotNull(loaded) : loaded;
}

void emit_store(Builder& builder, const VectorAddress& lanes, ArrayRef<Value*> given) {
  llvm::Type* element = memory_type(builder, lanes.dtype);
  SmallVector<Value*> values;
  for (Value* value : given) {
    values.push_back(lanes.dtype == DType::Bool
                         ? builder.CreateZExt(value, value->getType()->getWithNewType(element))
                         : value);
  }
  const int count = count_of(values);
  const bool is_run =
      lanes.count > 1 && !lanes.pointer->getType()->isVectorTy() && lanes.stride == count;
  if (is_run && count == 1 && lanes.mask) {
    builder.CreateMaskedStore(values[0], lanes.pointer, alignment(lanes), lanes.mask);
  } else if (is_run && !lanes.mask) {
    Value* run = count == 1
                     ? values[0]
                     : builder.CreateShuffleVector(llvm::concatenateVectors(builder, values),
                                                   llvm::createInterleaveMask(lanes.count, count));
    builder.CreateAlignedStore(run, lanes.pointer, alignment(lanes));
  } else {
    Value* first = lanes.count == 1 ? lanes.pointer : lane_pointers(builder, lanes);
    for (int i = 0; i < count; ++i) {
      Value* pointer = i == 0 ? first : builder.CreateConstGEP1_64(element, first, i);
      if (lanes.count == 1) {
        builder.CreateAlignedStore(values[i], pointer, alignment(lanes));
      } else {
        builder.CreateMaskedScatter(values[i], pointer, alignment(lanes), lanes.mask);
      }
    }
  }
}

}  // namespace bellows::cpu
