#include "bellows/torch/tensor/boundary.h"

#include <c10/util/Exception.h>

#include "bellows/support/printable.h"
#include "bellows/torch/tensor/exceptions.h"

namespace bellows {
std::optional<DType> to_dtype(c10::ScalarType type) {
  switch (type) {
    case c10::ScalarType::Bool:
      return DType::Bool;
    case c10::ScalarType::Byte:
      return DType::U8;
    case c10::ScalarType::Char:
      return DType::I8;
    case c10::ScalarType::Short:
      return DType::I16;
    case c10::ScalarType::Int:
      return DType::I32;
    case c10::ScalarType::Long:
      return DType::I64;
    case c10::ScalarType::Half:
      return DType::F16;
    case c10::ScalarType::BFloat16:
      return DType::BF16;
    case c10::ScalarType::Float:
      return DType::F32;
    case c10::ScalarType::Double:
      return DType::F64;
    default:
      return std::nullopt;
  }
}

c10::ScalarType to_scalar_type(DType dtype) {
  switch (dtype) {
    case DType::Bool:
      return c10::kBool;
    case DType::U8:
      return c10::kByte;
    case DType::I8:
      return c10::kChar;
    case DType::I16:
      return c10::kShort;
    case DType::I32:
      return c10::kInt;
    case DType::I64:
      return c10::kLong;
    case DType::F16:
      return c10::kHalf;
    case DType::BF16:
      return c10::kBFloat16;
    case DType::F32:
      return c10::kFloat;
    case DType::F64:
      return c10::kDouble;
  }
  std::abort();
}

void raise_in_torch(const Error& error) {
  std::string message = error.what();
  if (error.site()) {
    const GraphLock lock;
    if (!error.site()->location.empty())
      message += " (at " + printable(error.site()->location) + ")";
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
