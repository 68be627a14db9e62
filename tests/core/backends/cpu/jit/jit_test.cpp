#include "bellows/backends/cpu/jit/jit.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <thread>

#include "../../../support/process_support.h"
#include "bellows/backends/cpu/jit/object_compiler.h"
#include "bellows/backends/cpu/jit/object_loader.h"
#include "bellows/support/error.h"
#include "bellows/support/threads.h"
#include "mapping_kernel.h"

namespace bellows::cpu {
namespace {

using Builder = llvm::IRBuilderBase;

std::string new_key() {
  static int keys = 0;
  return text("jit test ", keys++);
}

CodeRequest on_floats(const Mapping& mapping) {
  return mapping_request(new_key(), llvm::Type::getFloatTy, 0, mapping);
}

CodeRequest adding(int number) {
  return on_floats([number](Builder& builder, llvm::Value* x, llvm::Value*) {
    return builder.CreateFAdd(x, llvm::ConstantFP::get(x->getType(), number));
  });
}

float call(const MachineCode& code, float x, float y = 0) {
  float result = 0;
  as_mapping(code)(&result, &x, &y, 1);
  return result;
}

std::string error_of(const CodeRequest& request) {
  try {
    load_code({request});
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

TEST(Compiling, CompilesEachKeyOnce) {
  const CodeRequest one = adding(1);
  const LoadedCode first = load_code({one, adding(2), one});
  EXPECT_EQ(first.compiled, 2);
  EXPECT_EQ(call(*first.functions[0], 10), 11);
  EXPECT_EQ(call(*first.functions[1], 10), 12);
  EXPECT_EQ(first.functions[2], first.functions[0]);

  const LoadedCode second = load_code({adding(3), {one.key, nullptr}});
  EXPECT_EQ(second.compiled, 1);
  EXPECT_EQ(second.functions[1], first.functions[0]);
  EXPECT_TRUE(load_code({}).functions.empty());
}

TEST(Compiling, CompilesOnSeveralThreads) {
  struct Pool : ThreadPool {
    int size() const override { return 4; }
    void run(int tasks, FunctionRef<void(int)> task) override {
      std::vector<std::jthread> threads(tasks);
      for (int i = 0; i < tasks; ++i) threads[i] = std::jthread(task, i);
    }
  } pool;
  std::vector<CodeRequest> requests(24);
  for (int i = 0; i < 24; ++i) requests[i] = adding(i);
  const UsingThreads threads(&pool);
  const LoadedCode loaded = load_code(requests);

  for (int i = 0; i < 24; ++i) EXPECT_EQ(call(*loaded.functions[i], 0), i);
}

TEST(Compiling, FindsOnDiskWhatAForkedChildCompiled) {
  const TemporaryFolder folder;
  Jit jit({.cache_dir = folder.path()});
  jit.load({adding(0)});
  const CodeRequest request = adding(5);
  EXPECT_TRUE(succeeded(start_child([&] {
    const LoadedCode loaded = jit.load({request});
    return loaded.compiled == 1 && call(*loaded.functions[0], 1) == 6;
  })));
  const LoadedCode loaded = jit.load({request});
  EXPECT_EQ(loaded.compiled, 0);
  EXPECT_EQ(call(*loaded.functions[0], 1), 6);
}

TEST(Compiling, EarlierKernelsLeaveNoTraceInLaterOnes) {
  const std::string first = compile_object(adding(1), /*verifies=*/true);
  EXPECT_NE(compile_object(adding(2), /*verifies=*/true), first);
  EXPECT_EQ(compile_object(adding(1), /*verifies=*/true), first);
}

TEST(Compiling, RoundsAProductBeforeAdding) {
  const LoadedCode loaded = load_code({on_floats([](Builder& builder, auto* x, auto* y) {
    return builder.CreateFAdd(builder.CreateFMul(x, x), y);
  })});
  EXPECT_EQ(call(*loaded.functions[0], 1 + 0x1p-13f, -1 - 0x1p-12f), 0);
}

TEST(Compiling, ConvertsNarrowFloatsOnAnyProcessor) {
  const auto round_trip = [](TypeMaker wide, TypeMaker narrow, auto x) {
    const auto there_and_back = [=](Builder& builder, llvm::Value* value, llvm::Value*) {
      return builder.CreateFPExt(builder.CreateFPTrunc(value, narrow(builder.getContext())),
                                 value->getType());
    };
    const LoadedCode loaded = load_code({mapping_request(new_key(), wide, 0, there_and_back)});
    as_mapping (*loaded.functions[0])(&x, &x, &x, 1);
    return x;
  };
  using llvm::Type;
  EXPECT_EQ(round_trip(Type::getFloatTy, Type::getHalfTy, -2051.0f), -2052);
  EXPECT_EQ(round_trip(Type::getFloatTy, Type::getBFloatTy, 257.0f), 256);
  EXPECT_EQ(round_trip(Type::getDoubleTy, Type::getHalfTy, 2049 + 1e-9), 2050);
  EXPECT_EQ(round_trip(Type::getDoubleTy, Type::getBFloatTy, 257 + 1e-9), 258);
}

TEST(Compiling, ReportsFaultyKernelsAndWorksOn) {
  const CodeRequest calls_nothing = on_floats([](Builder& builder, llvm::Value* x, auto*) {
    return builder.CreateCall(builder.GetInsertBlock()->getModule()->getOrInsertFunction(
        "no_such_function", x->getType()));
  });
  EXPECT_NE(error_of(calls_nothing).find("no_such_function"), std::string::npos);
  EXPECT_NE(error_of({new_key(), [](auto&, auto&) {}}).find("no function"), std::string::npos);

  const CodeRequest unfinished = on_floats([](Builder& builder, llvm::Value* x, auto*) {
    llvm::BasicBlock::Create(builder.getContext(), "", builder.GetInsertBlock()->getParent());
    return x;
  });
  EXPECT_NE(error_of(unfinished).find("not valid LLVM IR"), std::string::npos);

  EXPECT_EQ(call(*load_code({adding(1)}).functions[0], 1), 2);
}

TEST(Compiling, UnmapsCodeWithItsLastReference) {
  std::shared_ptr<const MachineCode> code =
      load_object(compile_object(adding(1), /*verifies=*/true));
  char* entry = static_cast<char*>(code->entry());
  char* page = entry - reinterpret_cast<uintptr_t>(entry) % getpagesize();
  EXPECT_EQ(msync(page, 1, MS_ASYNC), 0);
  code.reset();
  EXPECT_EQ(msync(page, 1, MS_ASYNC), -1);
}

}  // namespace
}  // namespace bellows::cpu
