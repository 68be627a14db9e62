#include "bellows/backends/cpu/jit/external_symbols.h"

#include <dlfcn.h>
#include <llvm/ADT/APFloat.h>

#include <bit>

namespace bellows::cpu {
namespace {

using llvm::APFloat;

// Conversions for processors that have no instruction for them. Support libraries differ in how
// they pass a 16-bit float. LLVM puts it in the low bits of a vector register, as it would a float.

template <typename Wide>
Wide widen_half(float narrow) {
  const llvm::APInt bits(16, std::bit_cast<uint32_t>(narrow) & 0xffff);
  return static_cast<Wide>(APFloat(APFloat::IEEEhalf(), bits).convertToDouble());
}

template <typename Wide, const llvm::fltSemantics& (*Format)()>
float narrow_to(Wide wide) {
  APFloat number(wide);
  bool inexact = false;
  number.convert(Format(), APFloat::rmNearestTiesToEven, &inexact);
  return std::bit_cast<float>(static_cast<uint32_t>(number.bitcastToAPInt().getZExtValue()));
}

template <typename Function>
void* address_of(Function* function) {
  return reinterpret_cast<void*>(function);
}

}  // namespace

void* find_external_symbol(const std::string& name) {
  if (name == "__extendhfsf2") return address_of(widen_half<float>);
  if (name == "__extendhfdf2") return address_of(widen_half<double>);
  if (name == "__truncsfhf2") return address_of(narrow_to<float, APFloat::IEEEhalf>);
  if (name == "__truncdfhf2") return address_of(narrow_to<double, APFloat::IEEEhalf>);
  if (name == "__truncsfbf2") return address_of(narrow_to<float, APFloat::BFloat>);
  if (name == "__truncdfbf2") return address_of(narrow_to<double, APFloat::BFloat>);
  // This also searches what the calling library depends on, even if it was loaded privately.
  return dlsym(RTLD_DEFAULT, name.c_str());
}

}  // namespace bellows::cpu
