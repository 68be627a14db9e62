#include "bellows/backends/cpu/jit/object_compiler.h"

#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/Transforms/Scalar.h>

#include <algorithm>
#include <mutex>

#include "bellows/backends/cpu/target/host.h"
#include "bellows/support/error.h"

namespace bellows::cpu {
namespace {

#if LLVM_VERSION_MAJOR >= 21
using TargetTriple = llvm::Triple;
#else
using TargetTriple = std::string;
#endif

std::string host_features() {
  std::vector<std::string> features;
  for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
    features.push_back((feature.getValue() ? "+" : "-") + feature.getKey().str());
  }
  // Removing a feature also removes those that build on it, so removals must come last.
  std::sort(features.begin(), features.end());
  if (instruction_set() == InstructionSet::Avx2) features.emplace_back("-avx512f");
  if (instruction_set() == InstructionSet::Sse) features.emplace_back("-avx");
  std::string joined;
  for (const std::string& feature : features) joined += (joined.empty() ? "" : ",") + feature;
  return joined;
}

struct Host {
  std::string triple = llvm::sys::getProcessTriple();
  std::string cpu = llvm::sys::getHostCPUName().str();
  std::string features = host_features();
  std::string vector_bits = std::to_string(32 * vector_lanes());
  std::string description = text("LLVM " LLVM_VERSION_STRING " ", triple, " ", cpu, " ", features);
};

const Host& host() {
  static const auto* const found = new Host;
  return *found;
}

std::unique_ptr<llvm::TargetMachine> make_target_machine() {
  static const bool missing =
      llvm::InitializeNativeTarget() || llvm::InitializeNativeTargetAsmPrinter();
  const TargetTriple triple(host().triple);
  std::string problem;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (missing || !target) {
    fail(ErrorKind::Unsupported, "LLVM cannot compile for ", host().triple, ": ", problem);
  }
  // The default options fuse `llvm.fmuladd` and nothing else.
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      triple, host().cpu, host().features, llvm::TargetOptions(), llvm::Reloc::PIC_,
      llvm::CodeModel::Small, llvm::CodeGenOptLevel::Default));
}

void set_attributes(llvm::Function& function) {
  function.setDoesNotThrow();
  if (function.isDeclaration()) return;
  function.removeFnAttr(llvm::Attribute::UWTable);
  function.addFnAttr("target-cpu", host().cpu);
  function.addFnAttr("target-features", host().features);
  // Left alone, LLVM splits 512-bit vectors in two on most processors.
  function.addFnAttr("prefer-vector-width", host().vector_bits);
  function.addFnAttr("min-legal-vector-width", host().vector_bits);
}

void verify(const llvm::Module& module) {
  std::string report;
  llvm::raw_string_ostream stream(report);
  if (!llvm::verifyModule(module, &stream)) return;
  stream << module;
  ensure(false, "a kernel is not valid LLVM IR: ", report);
}

/// A target machine and its passes, for one thread at a time. Setting them up costs as much as
/// compiling a small kernel, so they serve one module after another.
class Compiler {
 public:
  Compiler() {
    passes_.add(llvm::createTargetTransformInfoWrapperPass(machine_->getTargetIRAnalysis()));
    // Kernels arrive vectorized and with their invariants hoisted, which leaves little to optimize.
    passes_.add(llvm::createEarlyCSEPass());
    passes_.add(llvm::createDeadCodeEliminationPass());
    const bool failed =
        machine_->addPassesToEmitFile(passes_, stream_, nullptr, llvm::CodeGenFileType::ObjectFile);
    ensure(!failed, "LLVM cannot write object files for ", host().triple);
  }

  std::string compile(const CodeRequest& request, bool verifies) {
    llvm::LLVMContext context;
    context.setDiscardValueNames(!verifies);
    llvm::Module module("bellows", context);
    module.setTargetTriple(TargetTriple(host().triple));
    module.setDataLayout(machine_->createDataLayout());
    request.emit(module, kEntryName);
    const llvm::Function* entry = module.getFunction(kEntryName);
    ensure(entry && !entry->isDeclaration(), "a request for code defined no function");
    for (llvm::Function& function : module) {
      if (!function.isIntrinsic()) set_attributes(function);
    }
    if (verifies) verify(module);
    object_.clear();
    passes_.run(module);
    return {object_.begin(), object_.end()};
  }

 private:
  std::unique_ptr<llvm::TargetMachine> machine_ = make_target_machine();
  llvm::SmallVector<char, 0> object_;
  llvm::raw_svector_ostream stream_{object_};
  llvm::legacy::PassManager passes_;
};

class IdleCompilers {
 public:
  std::unique_ptr<Compiler> take() {
    const std::lock_guard lock(mutex_);
    if (compilers_.empty()) return std::make_unique<Compiler>();
    std::unique_ptr<Compiler> compiler = std::move(compilers_.back());
    compilers_.pop_back();
    return compiler;
  }

  void put(std::unique_ptr<Compiler> compiler) {
    const std::lock_guard lock(mutex_);
    compilers_.push_back(std::move(compiler));
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<Compiler>> compilers_;
};

}  // namespace

const std::string& target_description() { return host().description; }

std::string compile_object(const CodeRequest& request, bool verifies) {
  static auto* const idle = new IdleCompilers;
  std::unique_ptr<Compiler> compiler = idle->take();
  std::string object = compiler->compile(request, verifies);
  idle->put(std::move(compiler));
  return object;
}

}  // namespace bellows::cpu
