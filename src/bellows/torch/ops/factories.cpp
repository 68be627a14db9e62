#include "bellows/torch/ops/factories.h"

#include <cmath>
#include <numbers>

#include "bellows/runtime/recording/selections.h"
#include "bellows/torch/ops/pointwise.h"

namespace bellows {
namespace {

constexpr double kMostElements = 0x1p59;

template <int Number>
Value constant_tensor(const Shape& shape, std::optional<DType> dtype) {
  require_valid_shape(shape);
  return full(shape, Number, dtype.value_or(default_float_type()));
}
LOWER(constant_tensor<0>, "zeros", "_efficientzerotensor");
LOWER(constant_tensor<1>, "ones");

Value filled_tensor(const Shape& shape, const Operand& number, std::optional<DType> dtype) {
  require_valid_shape(shape);
  const DType inferred = is_float(number.dtype()) ? default_float_type() : number.dtype();
  return broadcast_to(converted_scalar(number, dtype.value_or(inferred)), shape);
}
LOWER(filled_tensor, "full");

// A lone narrow float overflows to infinity without an error, which `where(c, x, -1e9)` relies on.
Value scalar_tensor(const Operand& number, std::optional<DType> given_dtype) {
  const DType dtype = given_dtype.value_or(default_float_type());
  return is_narrow_float(dtype) ? number.as(dtype) : converted_scalar(number, dtype);
}
LOWER(scalar_tensor, "scalar_tensor");

Result fill(const Operand& self, const Operand& filler) {
  require(filler.rank() == 0);
  const Value element =
      filler.is_number() ? converted_scalar(filler, self.dtype()) : filler.as(self.dtype());
  return {broadcast_to(element, self.shape()), layout_like(self)};
}
LOWER(fill, "fill.Scalar", "fill.Tensor");

Value zero(const Operand& self) { return zeros(self.shape(), self.dtype()); }
LOWER(zero, "zero_");

Value eye(const Size& rows, const Size& columns, std::optional<DType> dtype) {
  const Shape shape = {rows, columns};
  require_valid_shape(shape);
  return cast(eq(coordinate(shape, 0), coordinate(shape, 1)), dtype.value_or(default_float_type()));
}
LOWER(eye, "eye.m");

Value square_eye(const Size& rows, std::optional<DType> dtype) { return eye(rows, rows, dtype); }
LOWER(square_eye, "eye");

template <bool IsUpper>
Value triangle_indices(int64_t rows, int64_t columns, int64_t offset, std::optional<DType> dtype) {
  constexpr int64_t kLongestSide = 1 << 20;
  require(rows >= 0 && columns >= 0 && std::max(rows, columns) <= kLongestSide);
  require(!dtype || dtype == DType::I64 || dtype == DType::I32);
  offset = std::clamp(offset, -rows - 1, columns + 1);
  int64_t count = 0;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t left = std::clamp<int64_t>(row + offset + (IsUpper ? 0 : 1), 0, columns);
    count += IsUpper ? columns - left : left;
  }
  // The whole matrix is searched, which a small corner of a large one does not repay.
  require(rows * columns <= 8 * count + kLongestSide);
  const Shape shape = {rows, columns};
  const Value diagonal = coordinate(shape, 1) - coordinate(shape, 0);
  const Value is_inside = IsUpper ? diagonal >= size_value(offset) : diagonal <= size_value(offset);
  return cast(known_coordinates(is_inside, count), dtype.value_or(DType::I64));
}
LOWER(triangle_indices<true>, "triu_indices");
LOWER(triangle_indices<false>, "tril_indices");

Size range_length(const Operand& start, const Operand& end, const Operand& step) {
  const double stride = host_number(step);
  require(stride > 0 || stride < 0);
  const std::optional<Size> first = start.as_size();
  const std::optional<Size> last = end.as_size();
  const std::optional<Size> whole_step = step.as_size();
  const auto is_moderate = [](const std::optional<Size>& size) {
    return size && std::abs(static_cast<double>(size->constant())) < kMostElements;
  };
  if (is_moderate(first) && is_moderate(last) && is_moderate(whole_step)) {
    const int direction = stride > 0 ? 1 : -1;
    const Size span = (*last - *first) * direction;
    const Size pace = *whole_step * direction;
    require_size(is_at_most(0, span), ErrorKind::Runtime,
                 "upper bound and lower bound inconsistent with step sign");
    return floor_div(span + pace - 1, pace);
  }
  require(is_float(start.dtype()) || is_float(end.dtype()) || is_float(step.dtype()));
  const double steps = (host_number(end) - host_number(start)) / stride;
  require(steps >= 0 && steps < kMostElements && std::isfinite(stride));
  return static_cast<int64_t>(std::ceil(steps));
}

DType range_type(bool is_integral, std::optional<DType> dtype) {
  require(dtype != DType::Bool);
  return dtype.value_or(is_integral ? DType::I64 : default_float_type());
}

// Every factor is split at its 12th bit. The leading parts then multiply and cancel exactly, so the
// result is nearly that of F64.
Value range_in_float32(double start, double step, const Size& length) {
  static constexpr int kBits = 12;
  const auto leading = [](double number) {
    int exponent = 0;
    const double digits = std::trunc(std::ldexp(std::frexp(number, &exponent), kBits));
    return std::ldexp(digits, exponent - kBits);
  };
  const auto real = [](double number) { return float_parameter(number, DType::F32); };
  const Value steps = iota(length);
  const Value last_steps = steps & ((1 << kBits) - 1);
  const Value rough_step = real(leading(step));
  const Value rough = real(leading(start)) + rough_step * cast(steps - last_steps, DType::F32) +
                      rough_step * cast(last_steps, DType::F32);
  return rough +
         (real(start - leading(start)) + real(step - leading(step)) * cast(steps, DType::F32));
}

Value arange(const Operand& start, const Operand& end, const Operand& step,
             std::optional<DType> given_dtype) {
  const bool is_integral = !is_float(result_type({&start, &end, &step}));
  const DType dtype = range_type(is_integral, given_dtype);
  const DType exact = is_integral || !is_float(dtype) ? DType::I64 : DType::F64;
  const Size length = range_length(start, end, step);
  if (exact == DType::F64 && precise_type(dtype) == DType::F32) {
    const auto first = start.guarded_host_value();
    const auto stride = step.guarded_host_value();
    if (first && stride) return cast(range_in_float32(*first, *stride, length), dtype);
  }
  const Value steps = cast(iota(length), exact);
  return cast(start.as(exact) + step.as(exact) * steps, dtype);
}
LOWER(arange, "arange.start_step");

Value arange_by_ones(const Operand& start, const Operand& end, std::optional<DType> dtype) {
  return arange(start, end, Operand::of_number(int64_t{1}), dtype);
}
LOWER(arange_by_ones, "arange.start");

// A bare iota, which indexing knows to be in range.
Value arange_from_zero(const Operand& end, std::optional<DType> given_dtype) {
  const DType dtype = range_type(!is_float(end.dtype()), given_dtype);
  const Size length =
      range_length(Operand::of_number(int64_t{0}), end, Operand::of_number(int64_t{1}));
  return cast(iota(length), dtype);
}
LOWER(arange_from_zero, "arange");

// Each half is counted from its own end, which makes both ends exact.
Value evenly_spaced(const Value& first, const Value& last, int64_t count) {
  require_valid_shape({count});
  const Value position = iota(count);
  const Value step = (last - first) / cast(size_value(max(count - 1, 1)), first.dtype());
  const Value rising = first + step * cast(position, first.dtype());
  const Value falling = last - step * cast(size_value(count - 1) - position, first.dtype());
  return select(position < size_value(max(count / 2, 1)), rising, falling);
}

Value linspace(const Operand& start, const Operand& end, int64_t count,
               std::optional<DType> given_dtype) {
  const DType dtype = given_dtype.value_or(default_float_type());
  require(start.rank() == 0 && end.rank() == 0 && is_wide_float(dtype));
  return evenly_spaced(converted_scalar(start, dtype), converted_scalar(end, dtype), count);
}
LOWER(linspace, "linspace", "linspace.Tensor_Tensor", "linspace.Tensor_Scalar",
      "linspace.Scalar_Tensor");

Value logspace(const Operand& start, const Operand& end, int64_t count, double base,
               std::optional<DType> given_dtype) {
  const DType dtype = given_dtype.value_or(default_float_type());
  require(start.rank() == 0 && end.rank() == 0 && is_wide_float(dtype));
  const auto exponent = [&](const Operand& given) {
    return cast(converted_scalar(given, dtype), DType::F64);
  };
  const Value exponents = evenly_spaced(exponent(start), exponent(end), count);
  return cast(pow(float_parameter(base, DType::F64), exponents), dtype);
}
LOWER(logspace, "logspace", "logspace.Tensor_Tensor", "logspace.Tensor_Scalar",
      "logspace.Scalar_Tensor");

Value cosine_window(int64_t length, bool periodic, double alpha, double beta,
                    std::optional<DType> given_dtype) {
  const DType dtype = given_dtype.value_or(default_float_type());
  require(is_float(dtype));
  require_valid_shape({length});
  if (length <= 1) {
    return full({length}, 1, dtype);
  }
  const DType wide = arithmetic_type(dtype);
  const auto rounded = [&](const Value& x) { return cast(cast(x, dtype), wide); };
  const auto period = static_cast<double>(periodic ? length : length - 1);
  const Value rate = float_parameter(2 * std::numbers::pi / period, wide);
  const Value wave = rounded(cos(rounded(rounded(iota(length)) * rate)));
  const Value middle = rounded(float_parameter(alpha, wide));
  return cast(middle - rounded(wave * float_parameter(beta, wide)), dtype);
}
LOWER(cosine_window, "hamming_window.periodic_alpha_beta");

Value hamming_window(int64_t length, bool periodic, std::optional<DType> dtype) {
  return cosine_window(length, periodic, 0.54, 0.46, dtype);
}
LOWER(hamming_window, "hamming_window.periodic");

Value hann_window(int64_t length, bool periodic, std::optional<DType> dtype) {
  return cosine_window(length, periodic, 0.5, 0.5, dtype);
}
LOWER(hann_window, "hann_window.periodic");

template <Value (*Window)(int64_t, bool, std::optional<DType>)>
Value periodic_window(int64_t length, std::optional<DType> dtype) {
  return Window(length, true, dtype);
}
LOWER(periodic_window<hamming_window>, "hamming_window");
LOWER(periodic_window<hann_window>, "hann_window");

}  // namespace

void require_valid_shape(ArrayRef<Size> shape) {
  double elements = 1;
  for (const Size& size : shape) {
    require_size(is_at_most(0, size), ErrorKind::Runtime,
                 "Trying to create tensor with negative dimension {}", {size});
    elements *= static_cast<double>(size.is_static() ? size.constant() : 1);
  }
  require(elements < kMostElements);
}

}  // namespace bellows
