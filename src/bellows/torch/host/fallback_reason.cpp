#include "bellows/torch/host/fallback_reason.h"

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <llvm/ADT/StringExtras.h>

#include <algorithm>

#include "bellows/torch/host/sparse.h"
#include "bellows/torch/tensor/decline.h"
#include "bellows/torch/tensor/tensor.h"

namespace bellows {
namespace {

using c10::IValue;

constexpr size_t kShownElements = 4;

std::string dtype_text(c10::ScalarType type) { return std::string(c10::getDtypeNames(type).first); }

// As in "sparse float32[4, ?]", where `?` is a size that depends on data.
std::string tensor_text(const at::Tensor& tensor) {
  std::string dtype = dtype_text(tensor.scalar_type());
  if (tensor.is_nested()) return "nested " + dtype;
  std::vector<std::string> sizes;
  for (const c10::SymInt& size : tensor.sym_sizes()) {
    sizes.push_back(size.is_heap_allocated() ? "?" : std::to_string(size.as_int_unchecked()));
  }
  return (is_sparse(tensor) ? "sparse " : "") + dtype + "[" + llvm::join(sizes, ", ") + "]" +
         (is_on_device(impl_of(tensor)) ? "" : " on " + tensor.device().str());
}

// Empty for what is not worth showing. That includes floats, which may differ in each step.
std::string value_text(const IValue& value) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    if (!tensor.defined()) return "";
    return impl_of(tensor).is_wrapped_number() ? "a number" : tensor_text(tensor);
  }
  if (value.isString()) return "'" + value.toStringRef() + "'";
  if (value.isComplexDouble()) return "a complex number";
  if (!value.isList()) return "";
  std::vector<std::string> elements;
  for (const IValue& element : value.toListRef()) {
    if (std::string shown = value_text(element); !shown.empty()) elements.push_back(shown);
  }
  if (elements.size() > kShownElements) {
    elements.resize(kShownElements);
    elements.emplace_back("...");
  }
  return elements.empty() ? "" : "[" + llvm::join(elements, ", ") + "]";
}

std::string arguments_text(const c10::FunctionSchema& schema, const IValue* arguments) {
  std::vector<std::string> all;
  for (const c10::Argument& argument : schema.arguments()) {
    const IValue& value = *arguments++;
    const bool is_dtype = argument.real_type()->str().starts_with("ScalarType") && value.isInt();
    const std::string shown = is_dtype ? dtype_text(value.toScalarType()) : value_text(value);
    if (!shown.empty()) all.push_back(argument.name() + "=" + shown);
  }
  return all.empty() ? "" : " (" + llvm::join(all, ", ") + ")";
}

bool has_sparse_tensor(const IValue& value) {
  if (value.isList()) return std::ranges::any_of(value.toListRef(), has_sparse_tensor);
  return value.isTensor() && value.toTensor().defined() && is_sparse(value.toTensor());
}

}  // namespace

std::string fallback_reason(const c10::FunctionSchema& schema, const IValue* arguments,
                            const Declined* why) {
  if (!why) {
    if (!schema.name().starts_with("aten::")) return "it is a custom operator";
    return std::any_of(arguments, arguments + schema.arguments().size(), has_sparse_tensor)
               ? "Bellows does not compile it for sparse tensors"
               : "Bellows has no lowering for it";
  }
  const std::string reason = why->reason      ? why->reason
                             : why->condition ? text("its lowering needs `", why->condition, "`")
                                              : "its lowering does not cover this call";
  return reason + arguments_text(schema, arguments);
}

}  // namespace bellows
