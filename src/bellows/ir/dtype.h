#pragma once

#include <cstdint>
#include <cstdlib>
#include <string_view>

namespace bellows {

/// Bool is one byte, 0 or 1. F16 and BF16 are storage types: they are only moved, selected and
/// cast, and their arithmetic is recorded in F32.
enum class DType : uint8_t { Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64 };

inline constexpr DType kAllDTypes[] = {DType::Bool, DType::U8,  DType::I8,  DType::I16,
                                       DType::I32,  DType::I64, DType::F16, DType::BF16,
                                       DType::F32,  DType::F64};

constexpr bool is_narrow_float(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }
constexpr bool is_wide_float(DType dtype) { return dtype == DType::F32 || dtype == DType::F64; }
constexpr bool is_float(DType dtype) { return is_narrow_float(dtype) || is_wide_float(dtype); }
constexpr bool is_integer(DType dtype) { return dtype != DType::Bool && !is_float(dtype); }
constexpr bool is_signed(DType dtype) { return dtype != DType::Bool && dtype != DType::U8; }

/// The type in which arithmetic on `dtype` is done.
constexpr DType arithmetic_type(DType dtype) { return is_narrow_float(dtype) ? DType::F32 : dtype; }

constexpr int byte_size(DType dtype) {
  switch (dtype) {
    case DType::Bool:
    case DType::U8:
    case DType::I8:
      return 1;
    case DType::I16:
    case DType::F16:
    case DType::BF16:
      return 2;
    case DType::I32:
    case DType::F32:
      return 4;
    case DType::I64:
    case DType::F64:
      return 8;
  }
  std::abort();
}

constexpr std::string_view name_of(DType dtype) {
  switch (dtype) {
    case DType::Bool:
      return "bool";
    case DType::U8:
      return "u8";
    case DType::I8:
      return "i8";
    case DType::I16:
      return "i16";
    case DType::I32:
      return "i32";
    case DType::I64:
      return "i64";
    case DType::F16:
      return "f16";
    case DType::BF16:
      return "bf16";
    case DType::F32:
      return "f32";
    case DType::F64:
      return "f64";
  }
  std::abort();
}

/// One element as it lies in memory, in the low bytes.
using Bits = uint64_t;

/// Converts as `Prim::Cast` does.
Bits to_bits(double value, DType dtype);
Bits to_bits(int64_t value, DType dtype);
double bits_to_double(Bits bits, DType dtype);
int64_t bits_to_integer(Bits bits, DType dtype);

/// The least and greatest values. For floats these are the infinities.
Bits lowest_bits(DType dtype);
Bits highest_bits(DType dtype);

}  // namespace bellows
