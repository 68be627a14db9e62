#include "bellows/backends/cpu/jit/object_loader.h"

#include <llvm/Config/llvm-config.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#if LLVM_VERSION_MAJOR >= 20
#include <llvm/ExecutionEngine/Orc/AbsoluteSymbols.h>
#endif
#if LLVM_VERSION_MAJOR >= 21
#include <llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h>
#endif

#include <mutex>

#include "bellows/backends/cpu/jit/external_symbols.h"
#include "bellows/backends/cpu/jit/object_compiler.h"
#include "bellows/support/error.h"
#include "bellows/support/fork.h"

namespace bellows::cpu {
namespace {

namespace orc = llvm::orc;

template <typename T>
T unwrap(llvm::Expected<T> result) {
  if (!result) fail(ErrorKind::Runtime, "Cannot start the JIT: ", toString(result.takeError()));
  return std::move(*result);
}

class ExternalSymbols : public orc::DefinitionGenerator {
 public:
  llvm::Error tryToGenerate(orc::LookupState&, orc::LookupKind, orc::JITDylib& library,
                            orc::JITDylibLookupFlags, const orc::SymbolLookupSet& wanted) override {
    orc::SymbolMap found;
    for (const auto& [name, flags] : wanted) {
      if (void* address = find_external_symbol((*name).str())) {
        found[name] = {orc::ExecutorAddr::fromPtr(address), llvm::JITSymbolFlags::Exported};
      }
    }
    if (found.empty()) return llvm::Error::success();
    return library.define(orc::absoluteSymbols(std::move(found)));
  }
};

/// Links on the calling thread, since a forked child would have none of ORC's own. Each object
/// gets a library to itself, so names never clash and each can be removed alone.
class Linker {
 public:
  Linker() {
    externals_.addGenerator(std::make_unique<ExternalSymbols>());
    session_.setErrorReporter(
        [this](llvm::Error error) { problems_ += toString(std::move(error)) + ". "; });
  }

  std::pair<orc::JITDylib*, void*> link(std::string_view object) {
    problems_.clear();
    orc::JITDylib& library = session_.createBareJITDylib(std::to_string(linked_++));
    library.addToLinkOrder(externals_);
    llvm::Error error = layer_.add(library, llvm::MemoryBuffer::getMemBufferCopy(object));
    if (!error) {
      auto symbol = session_.lookup({&library}, kEntryName);
      if (symbol) return {&library, symbol->getAddress().toPtr<void*>()};
      error = symbol.takeError();
    }
    problems_ += toString(std::move(error));
    unlink(library);
    fail(ErrorKind::Runtime, "Cannot load a compiled kernel: ", problems_);
  }

  void unlink(orc::JITDylib& library) { llvm::consumeError(session_.removeJITDylib(library)); }

 private:
  orc::ExecutionSession session_{unwrap(orc::SelfExecutorProcessControl::Create(
      nullptr, std::make_unique<orc::InPlaceTaskDispatcher>()))};
  std::unique_ptr<llvm::jitlink::InProcessMemoryManager> pages_ =
      unwrap(llvm::jitlink::InProcessMemoryManager::Create());
  orc::ObjectLinkingLayer layer_{session_, *pages_};
  orc::JITDylib& externals_ = session_.createBareJITDylib("externals");
  uint64_t linked_ = 0;
  std::string problems_;
};

constinit std::mutex linker_mutex;

[[gnu::constructor(kInnerLock)]] void guard_linker() { hold_across_fork<linker_mutex>(); }

// Never destroyed: code may be released during exit.
Linker& linker() {
  static auto* const instance = new Linker;
  return *instance;
}

class LinkedCode : public MachineCode {
 public:
  explicit LinkedCode(std::string_view object) {
    const std::lock_guard lock(linker_mutex);
    std::tie(library_, entry_) = linker().link(object);
  }
  LinkedCode(const LinkedCode&) = delete;
  LinkedCode& operator=(const LinkedCode&) = delete;

  ~LinkedCode() override {
    const std::lock_guard lock(linker_mutex);
    linker().unlink(*library_);
  }

  void* entry() const override { return entry_; }

 private:
  orc::JITDylib* library_ = nullptr;
  void* entry_ = nullptr;
};

}  // namespace

std::shared_ptr<const MachineCode> load_object(std::string_view object) {
  return std::make_shared<LinkedCode>(object);
}

}  // namespace bellows::cpu
