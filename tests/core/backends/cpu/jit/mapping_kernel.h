#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include "bellows/backends/cpu/jit/jit.h"

namespace bellows::cpu {

/// Sets result[i] = f(x[i], y[i]) for i below `steps`, which is at least 1.
using MappingKernel = void (*)(void* result, const void* x, const void* y, int64_t steps);

using TypeMaker = llvm::Type* (*)(llvm::LLVMContext&);
using Mapping = std::function<llvm::Value*(llvm::IRBuilderBase&, llvm::Value*, llvm::Value*)>;

/// Each step takes a vector of `lanes` elements, or a scalar if that is 0.
inline CodeRequest mapping_request(std::string key, TypeMaker element, int lanes, Mapping mapping) {
  return {std::move(key), [=](llvm::Module& module, const std::string& name) {
            llvm::LLVMContext& context = module.getContext();
            llvm::IRBuilder<> builder(context);
            llvm::Type* pointer = builder.getPtrTy();
            auto* function = llvm::Function::Create(
                llvm::FunctionType::get(builder.getVoidTy(),
                                        {pointer, pointer, pointer, builder.getInt64Ty()}, false),
                llvm::Function::ExternalLinkage, name, module);
            auto* entry = llvm::BasicBlock::Create(context, "", function);
            auto* loop = llvm::BasicBlock::Create(context, "", function);
            auto* exit = llvm::BasicBlock::Create(context, "", function);
            builder.SetInsertPoint(entry);
            builder.CreateBr(loop);

            builder.SetInsertPoint(loop);
            llvm::PHINode* step = builder.CreatePHI(builder.getInt64Ty(), 2);
            llvm::Value* index = builder.CreateMul(step, builder.getInt64(std::max(lanes, 1)));
            const auto place = [&](int argument, llvm::Type* type) {
              return builder.CreateGEP(type->getScalarType(), function->getArg(argument), index);
            };
            llvm::Type* type = element(context);
            if (lanes > 0) type = llvm::FixedVectorType::get(type, lanes);
            llvm::Value* x = builder.CreateAlignedLoad(type, place(1, type), llvm::Align(1));
            llvm::Value* y = builder.CreateAlignedLoad(type, place(2, type), llvm::Align(1));
            llvm::Value* result = mapping(builder, x, y);
            builder.CreateAlignedStore(result, place(0, result->getType()), llvm::Align(1));
            llvm::Value* next = builder.CreateAdd(step, builder.getInt64(1));
            step->addIncoming(builder.getInt64(0), entry);
            step->addIncoming(next, builder.GetInsertBlock());
            builder.CreateCondBr(builder.CreateICmpEQ(next, function->getArg(3)), exit, loop);

            builder.SetInsertPoint(exit);
            builder.CreateRetVoid();
          }};
}

/// Loads code with no disk cache, so that nothing comes from earlier runs.
inline LoadedCode load_code(const std::vector<CodeRequest>& requests) {
  static auto* const jit = new Jit({.check = true});
  return jit->load(requests);
}

inline MappingKernel as_mapping(const MachineCode& code) {
  return reinterpret_cast<MappingKernel>(code.entry());
}

}  // namespace bellows::cpu
