#include "bellows/torch/tensor/boundary.h"

#include <c10/util/Exception.h>

#include "bellows/torch/tensor/exceptions.h"

namespace bellows {
namespace {

constexpr c10::ScalarType kScalarTypes[] = {c10::kBool,  c10::kByte,  c10::kChar, c10::kShort,
                                            c10::kInt,   c10::kLong,  c10::kHalf, c10::kBFloat16,
                                            c10::kFloat, c10::kDouble};

}  // namespace

std::optional<DType> to_dtype(c10::ScalarType type) {
  for (int i = static_cast<int>(DType::F64); i >= 0; --i) {
    if (kScalarTypes[i] == type) return static_cast<DType>(i);
  }
  return std::nullopt;
}

c10::ScalarType to_scalar_type(DType dtype) { return kScalarTypes[static_cast<int>(dtype)]; }

void raise_in_torch(const Error& error) {
  std::string message = error.what();
  if (error.site()) {
    const GraphLock lock;
    if (!error.site()->location.empty()) message += " (at " + error.site()->location + ")";
  }
  switch (error.kind()) {
    case ErrorKind::Index:
      C10_THROW_ERROR(IndexError, message);
    case ErrorKind::Value:
      C10_THROW_ERROR(ValueError, message);
    case ErrorKind::ZeroDivision:
      raise_zero_division(message);
    case ErrorKind::Unsupported:
      C10_THROW_ERROR(NotImplementedError, message);
    case ErrorKind::OutOfMemory:
      C10_THROW_ERROR(OutOfMemoryError, message);
    case ErrorKind::Runtime:
    case ErrorKind::Internal:
      break;
  }
  C10_THROW_ERROR(Error, message);
}

}  // namespace bellows
