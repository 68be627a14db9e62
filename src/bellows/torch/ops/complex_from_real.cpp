// Complex operators that are their real lowering, run on the parts of the operands: once for each
// part if the operator is linear, and once for each pair of parts if it is a product.

#include "bellows/torch/lowering/complex_lowering.h"
#include "bellows/torch/ops/complex_math.h"
#include "bellows/torch/ops/pointwise.h"
#include "bellows/torch/tensor/eager_habits.h"

namespace bellows {
namespace {

constexpr const char* kMixed = "it mixes real and complex tensors";

Complex parts(const ComplexOperand& z) { return {z.real.value(), z.imaginary.value()}; }

Operand real_part(const ComplexOperand& z, int /*position*/) { return z.real; }

Result complex_result(const Complex& z, Layout layout = {}) {
  Result result(z.real, std::move(layout));
  result.imaginary = z.imaginary;
  return result;
}

// These say where or how often. All other tensors and numbers are elements.
bool steers(std::string_view name) {
  constexpr std::string_view kNames[] = {"index", "indices", "mask", "condition", "alpha"};
  return llvm::is_contained(kNames, name);
}

Result on_each_part(const RealForm& lower, bool takes_reals) {
  // Both runs get the very same indices, so that they share one check and one count.
  std::vector<Operand> steering;
  const Result real = lower([&](const ComplexOperand& z, int position) {
    if (!steers(lower.name_at(position))) {
      require(takes_reals || z.is_complex || z.real.is_number(), kMixed);
      return z.real;
    }
    require(!z.is_complex, "Bellows compiles it only for a real alpha");
    z.real.value();
    return steering.emplace_back(z.real);
  })[0];
  size_t next = 0;
  const Result imaginary = lower([&](const ComplexOperand& z, int position) {
    return steers(lower.name_at(position)) ? steering[next++] : z.imaginary;
  })[0];
  require_equal(real.value.shape(), imaginary.value.shape());
  return complex_result({real.value, imaginary.value}, real.layout);
}

// The tensors are all complex, unless a `dtype` argument makes them so.
Result linear(const RealForm& lower) {
  const std::optional<ComplexType> dtype = lower.dtype();
  require(!dtype || dtype->is_complex, "it casts complex numbers to reals");
  return on_each_part(lower, dtype.has_value());
}
LOWER_COMPLEX(linear, "clone", "view_copy", "fill.Scalar", "fill.Tensor", "zero_", "new_full",
              "repeat", "flip", "roll", "triu", "tril", "constant_pad_nd", "slice_backward",
              "slice_scatter", "select_backward", "select_scatter", "diagonal_backward",
              "diagonal_scatter", "diag_embed", "unfold_backward", "pixel_shuffle",
              "pixel_unshuffle", "channel_shuffle", "im2col", "col2im");
LOWER_COMPLEX(linear, "reflection_pad1d", "reflection_pad2d", "reflection_pad3d",
              "reflection_pad1d_backward", "reflection_pad2d_backward", "reflection_pad3d_backward",
              "replication_pad1d", "replication_pad2d", "replication_pad3d",
              "replication_pad1d_backward", "replication_pad2d_backward",
              "replication_pad3d_backward");
LOWER_COMPLEX(linear, "index.Tensor", "_unsafe_index.Tensor", "index_put", "_unsafe_index_put",
              "_index_put_impl_", "index_select", "index_add", "index_copy",
              "index_fill.int_Scalar", "index_fill.int_Tensor", "gather", "scatter.src",
              "scatter.value", "scatter_add", "take", "put", "embedding", "masked_fill.Scalar",
              "masked_fill.Tensor", "masked_select", "masked_scatter", "masked_scatter_backward");
LOWER_COMPLEX(linear, "sum", "sum.dim_IntList", "cumsum", "trace");

// One complex operand makes the result complex.
Result promoting(const RealForm& lower) {
  const std::optional<ComplexType> dtype = lower.dtype();
  require(!dtype || dtype->is_complex, "it casts complex numbers to reals");
  return on_each_part(lower, true);
}
LOWER_COMPLEX(promoting, "cat", "stack", "where.self", "full");

// Without a complex dtype its result is real, whatever the number.
Result of_given_type(const RealForm& lower) {
  require(lower.dtype().has_value());
  return linear(lower);
}
LOWER_COMPLEX(of_given_type, "scalar_tensor");

// Eager divides by the count as by a complex number, so a part that is not finite spoils the other.
Result mean(const RealForm& lower) {
  const Result means = linear(lower);
  return complex_result({means.value + means.imaginary * 0, means.imaginary - means.value * 0},
                        means.layout);
}
LOWER_COMPLEX(mean, "mean", "mean.dim");

Result real_filling(const RealForm& lower) {
  Result result = lower(real_part)[0];
  if (const auto dtype = lower.dtype(); !dtype || dtype->is_complex) {
    result.imaginary = zeros(result.value.shape(), result.value.dtype());
  }
  return result;
}
LOWER_COMPLEX(real_filling, "empty.memory_format", "empty_strided", "empty_like", "new_empty",
              "zeros", "_efficientzerotensor", "zeros_like", "new_zeros", "ones", "ones_like",
              "new_ones", "eye", "eye.m");

Results of_truths(const RealForm& lower) {
  return lower([](const ComplexOperand& z, int /*position*/) {
    return z.is_complex ? z.real.with_value(is_nonzero(parts(z))) : z.real;
  });
}
LOWER_COMPLEX(of_truths, "any", "any.dim", "any.dims", "all", "all.dim", "all.dims", "nonzero",
              "count_nonzero", "count_nonzero.dim_IntList", "logical_not", "logical_and",
              "logical_or", "logical_xor");

Results of_magnitudes(const RealForm& lower) {
  const std::optional<ComplexType> dtype = lower.dtype();
  require(!dtype || dtype->is_complex);
  return lower([&](const ComplexOperand& z, int position) {
    require(z.is_complex == (position == 0));
    if (!z.is_complex) return z.real;
    const DType wide = dtype ? promote_types(dtype->part, z.real.dtype()) : z.real.dtype();
    return z.real.with_value(magnitude({z.real.as(wide), z.imaginary.as(wide)}));
  });
}
LOWER_COMPLEX(of_magnitudes, "linalg_vector_norm", "norm.Scalar", "norm.ScalarOpt_dim",
              "norm.ScalarOpt_dim_dtype", "norm.ScalarOpt_dtype");

Result converted(const RealForm& lower, const ComplexType& target) {
  if (target.is_complex) return on_each_part(lower, true);
  if (target.part == DType::Bool) return of_truths(lower)[0];
  Result result = lower(real_part)[0];
  warn_once("Casting complex values to real discards the imaginary part");
  return result;
}

Result to_copy(const ComplexOperand& self, const RealForm& lower) {
  return converted(lower, lower.dtype().value_or(ComplexType{self.real.dtype(), true}));
}
LOWER_COMPLEX(to_copy, "_to_copy");

Result copy(const ComplexOperand& self, const RealForm& lower) {
  require(self.real.tensor() != nullptr);
  return converted(lower, {self.real.dtype(), self.is_complex});
}
LOWER_COMPLEX(copy, "copy_");

using RealProduct = FunctionRef<Value(const Value&, const Value&)>;

Complex multiplied_out(const Complex& a, const Complex& b, RealProduct times) {
  return {times(a.real, b.real) - times(a.imaginary, b.imaginary),
          times(a.real, b.imaginary) + times(a.imaginary, b.real)};
}

template <bool ConjugatesFirst>
Result product(const ComplexOperand& a, const ComplexOperand& b, const RealForm& lower) {
  require(a.is_complex && b.is_complex, kMixed);
  const auto times = [&](const Value& x, const Value& y) {
    const auto factor = [&](const ComplexOperand& /*z*/, int position) -> Operand {
      return position == 0 ? x : y;
    };
    return lower(factor)[0].value;
  };
  return complex_result(
      multiplied_out(ConjugatesFirst ? conjugate(parts(a)) : parts(a), parts(b), times));
}
LOWER_COMPLEX(product<false>, "mm", "bmm", "mv", "dot", "linalg_cross");
LOWER_COMPLEX(product<true>, "vdot");

bool is_exactly(const ComplexOperand& number, double value) {
  return number.real.host_value() == value &&
         (!number.is_complex || number.imaginary.host_value() == 0.0);
}

Complex scaled(const Complex& z, const ComplexOperand& factor) {
  if (is_exactly(factor, 1)) return z;
  const DType dtype = z.real.dtype();
  return z *
         Complex{converted_scalar(factor.real, dtype), converted_scalar(factor.imaginary, dtype)};
}

Result add_product(const ComplexOperand& self, const ComplexOperand& a, const ComplexOperand& b,
                   const ComplexOperand& beta, const ComplexOperand& alpha, const RealForm& lower) {
  require(self.is_complex && a.is_complex && b.is_complex, kMixed);
  // With a beta of 0 and an alpha of 1, the real form checks `self` and gives the bare product.
  const auto times = [&](const Value& x, const Value& y) {
    const Operand arguments[] = {self.real, x, y, Operand::of_number(0.0), Operand::of_number(1.0)};
    return lower([&](const ComplexOperand& /*z*/, int position) { return arguments[position]; })[0]
        .value;
  };
  const Complex total = scaled(multiplied_out(parts(a), parts(b), times), alpha);
  if (is_exactly(beta, 0)) return complex_result(total);
  const auto [real, imaginary] = scaled(parts(self), beta);
  const Shape& shape = total.real.shape();
  return complex_result(total + Complex{expand_to(real, shape), expand_to(imaginary, shape)});
}
LOWER_COMPLEX(add_product, "addmm", "baddbmm", "addbmm", "addmv");

}  // namespace
}  // namespace bellows
