#include "bellows/torch/ops/formulas.h"
#include "bellows/torch/ops/moments.h"
#include "bellows/torch/ops/pointwise.h"
#include "bellows/torch/ops/reduction.h"
#include "bellows/torch/tensor/eager_habits.h"

// Sums, products and what is made of them: means, variances and norms.

namespace bellows {
namespace {

DType accumulated_type(const Operand& self, std::optional<DType> dtype) {
  require(dtype != DType::Bool);
  return dtype.value_or(is_float(self.dtype()) ? self.dtype() : DType::I64);
}

Value accumulate(const Operand& self, const Reduction& reduction, Combiner combiner,
                 std::optional<DType> given_dtype) {
  const DType dtype = accumulated_type(self, given_dtype);
  return reduction.result(reduction.combine(widened(self.as(dtype)), combiner), dtype);
}

template <Combiner Operation>
Value accumulate_all(const Operand& self, std::optional<DType> dtype) {
  return accumulate(self, Reduction::over(self, std::nullopt), Operation, dtype);
}
LOWER(accumulate_all<Combiner::Sum>, "sum");
LOWER(accumulate_all<Combiner::Product>, "prod");

Value sum(const Operand& self, const std::optional<Ints>& dims, bool keepdim,
          std::optional<DType> dtype) {
  return accumulate(self, Reduction::over(self, dims, keepdim), Combiner::Sum, dtype);
}
LOWER(sum, "sum.dim_IntList");

Value product_along(const Operand& self, int64_t dim, bool keepdim, std::optional<DType> dtype) {
  return accumulate(self, Reduction::along(self, dim, keepdim), Combiner::Product, dtype);
}
LOWER(product_along, "prod.dim_int");

Value nansum(const Operand& self, const std::optional<Ints>& dims, bool keepdim,
             std::optional<DType> dtype) {
  const Value x = self.value();
  return sum(is_float(x.dtype()) ? select(is_nan(widened(x)), 0, x) : x, dims, keepdim, dtype);
}
LOWER(nansum, "nansum");

Value count_nonzero(const Operand& self, const Ints& dims) {
  return sum(self.as(DType::Bool), dims, false, std::nullopt);
}
LOWER(count_nonzero, "count_nonzero.dim_IntList");

Value count_nonzero_along(const Operand& self, std::optional<int64_t> dim) {
  return count_nonzero(self, dim ? Ints{*dim} : Ints{});
}
LOWER(count_nonzero_along, "count_nonzero");

Value trace(const Operand& self) {
  require(self.rank() == 2 && self.dtype() != DType::Bool && !is_narrow_float(self.dtype()));
  const Size length = min(self.size(0), self.size(1));
  return accumulate_all<Combiner::Sum>(
      gather(self.value(), {-1, -1}, {iota(length), iota(length)}, {length}), std::nullopt);
}
LOWER(trace, "trace");

template <Combiner Operation>
Value running_total(const Operand& self, int64_t given_dim, std::optional<DType> given_dtype) {
  const int dim = wrap_dim(given_dim, self.rank());
  const DType dtype = accumulated_type(self, given_dtype);
  const Value x = self.as(dtype);
  return self.rank() == 0 ? x : cast(scan(widened(x), Operation, dim), dtype);
}
LOWER(running_total<Combiner::Sum>, "cumsum");
LOWER(running_total<Combiner::Product>, "cumprod");

Value mean(const Operand& self, const std::optional<Ints>& dims, bool keepdim,
           std::optional<DType> given_dtype) {
  const DType dtype = given_dtype.value_or(self.dtype());
  require(is_float(dtype));
  const auto reduction = Reduction::over(self, dims, keepdim);
  return reduction.result(reduction.mean(self.as(arithmetic_type(dtype))), dtype);
}
LOWER(mean, "mean.dim");

Value mean_of_all(const Operand& self, std::optional<DType> dtype) {
  return mean(self, std::nullopt, false, dtype);
}
LOWER(mean_of_all, "mean");

// A count is not worth computing for a warning.
void warn_without_freedom(std::string_view name, const Operand& self, const Reduction& reduction,
                          std::optional<double> correction) {
  const std::optional<int64_t> count = self.numel() == 0 ? 0 : reduction.count().known();
  if (count && correction && static_cast<double>(*count) <= *correction) {
    warn(text(name,
              "(): degrees of freedom is <= 0. Correction should be strictly less than the "
              "reduction factor (input numel divided by output numel)."));
  }
}

/// The mean, and the sum of the squared distances from it, of the elements divided by `unit`.
struct Deviations {
  Value mean;
  Value squares;
  Value unit;
};

// F64, as in eager, gives equal elements a variance of exactly 0, and has room for the square of
// any F32. Without it, huge and tiny elements are first scaled by a power of two.
Deviations deviations_of(const Value& x, const Reduction& reduction) {
  if (x.dtype() == DType::F64) {
    const Value mean = reduction.mean(x);
    return {mean, reduction.sum(squared(x - reduction.spread(mean))), like(1, x)};
  }
  const Value largest = reduction.combine(abs(x), Combiner::Max);
  const Value unit =
      select(largest > 0x1p36, 0x1p76, select(largest < 0x1p-36, 0x1p-76, like(1, x)));
  const Value count = reduction.count(x.dtype());
  const Moments moments = moments_in_two_passes(x / reduction.spread(unit), reduction, count);
  return {moments.mean, moments.variance * count, unit};
}

template <bool TakesRoot, bool GivesMean>
Results spread(const Operand& self, const std::optional<Ints>& dims,
               const std::optional<Operand>& correction, bool keepdim) {
  require(is_float(self.dtype()));
  const auto reduction = Reduction::over(self, dims, keepdim);
  const DType dtype = precise_type(self.dtype());
  const auto [mean, squares, unit] = deviations_of(self.as(dtype), reduction);
  const Value lost = correction ? correction->as(dtype) : like(1, mean);
  const Value count = reduction.count(dtype);
  const Value variance = squares / select(eq(count, 0), 0, maximum(count - lost, 0));
  constexpr std::string_view kNames[2][2] = {{"var", "var_mean"}, {"std", "std_mean"}};
  warn_without_freedom(kNames[TakesRoot][GivesMean], self, reduction,
                       correction ? correction->host_value() : 1);
  Results results = {
      reduction.result((TakesRoot ? sqrt(variance) : variance * unit) * unit, self.dtype())};
  if (GivesMean) results.push_back(reduction.result(mean * unit, self.dtype()));
  return results;
}
LOWER((spread<false, false>), "var.correction");
LOWER((spread<true, false>), "std.correction");
LOWER((spread<false, true>), "var_mean.correction");
LOWER((spread<true, true>), "std_mean.correction");

Value norm_of(const Value& x, double order, const Reduction& reduction) {
  if (order == 2) {
    return sqrt(reduction.sum(squared(x)));
  }
  if (order == 1) {
    return reduction.sum(abs(x));
  }
  if (order == 0) {
    return reduction.sum(cast(ne(x, 0), x.dtype()));
  }
  if (order == kInfinity || order == -kInfinity) {
    return reduction.combine(abs(x), order > 0 ? Combiner::Max : Combiner::Min);
  }
  const Value exponent = float_parameter(order, x.dtype());
  return pow(reduction.sum(pow(abs(x), exponent)), 1 / exponent);
}

Value vector_norm(const Operand& self, const std::optional<Operand>& given_order,
                  const std::optional<Ints>& dims, std::optional<bool> keepdim,
                  std::optional<DType> given_dtype) {
  const DType dtype = given_dtype.value_or(self.dtype());
  require(is_float(self.dtype()) && promote_types(self.dtype(), dtype) == dtype);
  const double order = given_order ? host_number(*given_order) : 2;
  const auto reduction = Reduction::over(self, dims, keepdim.value_or(false));
  if (order < 0 || order == kInfinity) {
    require_size(is_less(0, reduction.count()), ErrorKind::Runtime,
                 "linalg.vector_norm cannot compute this norm on an empty tensor because the "
                 "operation does not have an identity");
  }
  return reduction.result(norm_of(widened(self.as(dtype)), order, reduction), dtype);
}
LOWER(vector_norm, "linalg_vector_norm", "norm.Scalar", "norm.ScalarOpt_dim",
      "norm.ScalarOpt_dim_dtype");

Value norm_in_dtype(const Operand& self, const std::optional<Operand>& order, DType dtype) {
  return vector_norm(self, order, std::nullopt, false, dtype);
}
LOWER(norm_in_dtype, "norm.ScalarOpt_dtype");

Value distance(const Operand& self, const Operand& other, const Operand& order) {
  const auto op = Pointwise::of_floats({&self, &other});
  return vector_norm(op.result(op(self) - op(other)).value, order, std::nullopt, false, op.dtype());
}
LOWER(distance, "dist");

Value renorm(const Operand& self, const Operand& order, int64_t dim, const Operand& limit) {
  require(is_float(self.dtype()) && self.rank() >= 2);
  require(host_number(order) > 0 && host_number(limit) >= 0);
  Dims others = dims_between(0, self.rank());
  others.erase(others.begin() + wrap_dim(dim, self.rank()));
  const Reduction slices(self.shape(), others);
  const Value x = widened(self.value());
  const Value norm = norm_of(x, host_number(order), slices);
  const Value longest = limit.as(x.dtype());
  const Value factor = select(norm > longest, longest / (norm + 1e-7), 1);
  return cast(x * slices.spread(widened(cast(factor, self.dtype()))), self.dtype());
}
LOWER(renorm, "renorm");

}  // namespace
}  // namespace bellows
