#include "bellows/backends/cpu/codegen/math_library.h"

#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>

namespace bellows::cpu::math {
namespace {

// A slot in the entry block is part of the frame, so a loop around it does not grow the stack.
llvm::Value* spill(llvm::IRBuilderBase& builder, llvm::Value* value) {
  llvm::BasicBlock& entry = builder.GetInsertBlock()->getParent()->getEntryBlock();
  llvm::Value* slot = llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(value->getType());
  builder.CreateStore(value, slot);
  return slot;
}

llvm::BasicBlock* add_block(llvm::IRBuilderBase& builder, const char* name) {
  llvm::BasicBlock* current = builder.GetInsertBlock();
  return llvm::BasicBlock::Create(builder.getContext(), name, current->getParent(),
                                  current->getNextNode());
}

}  // namespace

MathValue call_library(Prim prim, MathValue x, llvm::Value* y) {
  llvm::IRBuilderBase& builder = x.builder();
  llvm::Type* element = x.type()->getScalarType();
  llvm::SmallVector<llvm::Value*, 2> arguments{x.value()};
  if (y) arguments.push_back(y);
  const llvm::SmallVector<llvm::Type*, 2> types(arguments.size(), element);
  // These primitives are named after their C functions.
  const llvm::FunctionCallee function = builder.GetInsertBlock()->getModule()->getOrInsertFunction(
      std::string(info(prim).name) + (element->isFloatTy() ? "f" : ""),
      llvm::FunctionType::get(element, types, /*isVarArg=*/false));
  if (!x.type()->isVectorTy()) return x.with(builder.CreateCall(function, arguments));

  llvm::SmallVector<llvm::Value*, 2> slots;
  for (llvm::Value* argument : arguments) slots.push_back(spill(builder, argument));
  llvm::BasicBlock* before = builder.GetInsertBlock();
  llvm::BasicBlock* loop = add_block(builder, "lane");
  builder.CreateBr(loop);
  builder.SetInsertPoint(loop);
  llvm::PHINode* lane = builder.CreatePHI(builder.getInt64Ty(), 2);
  for (size_t i = 0; i < slots.size(); ++i) {
    arguments[i] = builder.CreateLoad(element, builder.CreateGEP(element, slots[i], lane));
  }
  llvm::Value* result = builder.CreateCall(function, arguments);
  builder.CreateStore(result, builder.CreateGEP(element, slots[0], lane));
  llvm::Value* next = builder.CreateAdd(lane, builder.getInt64(1));
  lane->addIncoming(builder.getInt64(0), before);
  lane->addIncoming(next, loop);
  llvm::BasicBlock* after = add_block(builder, "lanes_done");
  builder.CreateCondBr(builder.CreateICmpEQ(next, builder.getInt64(x.count())), after, loop);
  builder.SetInsertPoint(after);
  return x.with(builder.CreateLoad(x.type(), slots[0]));
}

MathValue with_library_where(MathValue is_rare, Prim prim, MathValue x, llvm::Value* y,
                             MathValue ordinary) {
  llvm::IRBuilderBase& builder = x.builder();
  // Lanes that are masked off may hold poison, on which no branch may depend.
  llvm::Value* lanes = builder.CreateFreeze(is_rare.value());
  llvm::BasicBlock* before = builder.GetInsertBlock();
  llvm::BasicBlock* after = add_block(builder, "rare_done");
  llvm::BasicBlock* rare = add_block(builder, "rare");
  builder.CreateCondBr(x.type()->isVectorTy() ? builder.CreateOrReduce(lanes) : lanes, rare, after,
                       llvm::MDBuilder(builder.getContext()).createUnlikelyBranchWeights());
  builder.SetInsertPoint(rare);
  const MathValue mended = select(x.with(lanes), call_library(prim, x, y), ordinary);
  rare = builder.GetInsertBlock();
  builder.CreateBr(after);
  builder.SetInsertPoint(after);
  llvm::PHINode* result = builder.CreatePHI(x.type(), 2);
  result->addIncoming(ordinary.value(), before);
  result->addIncoming(mended.value(), rare);
  return x.with(result);
}

}  // namespace bellows::cpu::math
