// Matrix products.

#include <bit>

#include "bellows/torch/ops/places.h"

namespace bellows {
namespace {

void require_same_numbers(const Operand& a, const Operand& b) {
  require(a.dtype() == b.dtype() && a.dtype() != DType::Bool);
}

// The greatest magnitude of integers that are bytes, or were until a cast. Otherwise nothing.
std::optional<int64_t> byte_magnitude(const Value& x) {
  if (x.dtype() == DType::I8) return 128;
  if (x.dtype() == DType::U8) return 255;
  if (x->is_computed() || !is_integer(x.dtype()) || (x->prim != Prim::Cast && !is_view(x->prim)))
    return std::nullopt;
  return byte_magnitude(x->operands[0]);
}

// Bytes go to the float32 routine, in runs so short that each partial sum is exact.
Value integer_product(const Value& a, const Value& b) {
  constexpr int64_t kExactInFloat = 1 << 24;
  constexpr int64_t kMostRuns = 64;
  const int rank = a.rank();
  const Size depth = a.size(rank - 1);
  const auto left = byte_magnitude(a);
  const auto right = byte_magnitude(b);
  const int64_t run =
      left && right
          ? static_cast<int64_t>(std::bit_floor<uint64_t>(kExactInFloat / (*left * *right)))
          : 0;
  if (a.dtype() != DType::I32 || !depth.is_static() || depth == 0 ||
      depth.constant() > kMostRuns * run) {
    return reduce(unsqueeze(a, rank) * unsqueeze(b, rank - 2), Combiner::Sum, {rank - 1});
  }
  const Value first = cast(a, DType::F32);
  const Value second = cast(b, DType::F32);
  Value total;
  for (int64_t start = 0; start < depth.constant(); start += run) {
    const int64_t length = std::min(run, depth.constant() - start);
    const Value part =
        cast(matmul(slice(first, rank - 1, start, length), slice(second, rank - 2, start, length)),
             DType::I32);
    total = total ? total + part : part;
  }
  return total;
}

// In the arithmetic type, so that a bias is added before narrow floats round.
Value product_of(const Operand& a, const Operand& b, int rank) {
  require_same_numbers(a, b);
  require(a.rank() == rank && b.rank() == rank);
  if (rank == 3) {
    require_equal(a.size(0), b.size(0));
  }
  require_size(is_equal(a.size(rank - 1), b.size(rank - 2)), ErrorKind::Runtime,
               "mat1 and mat2 shapes cannot be multiplied ({}x{} and {}x{})",
               {a.size(rank - 2), a.size(rank - 1), b.size(rank - 2), b.size(rank - 1)});
  if (is_float(a.dtype())) {
    return with_factors_of(a.dtype(), matmul(widened(a.value()), widened(b.value())));
  }
  return integer_product(a.value(), b.value());
}

Value product_with_vector(const Operand& a, const Operand& vector, int rank) {
  require_same_numbers(a, vector);
  require(a.rank() == rank && vector.rank() == 1);
  require_equal(a.size(rank - 1), vector.size(0));
  return reduce(widened(a.value()) * widened(vector.value()), Combiner::Sum, {rank - 1});
}

Value scaled(const Value& x, const Operand& factor) {
  return factor.host_value() == 1.0 ? x : x * converted_scalar(factor, x.dtype());
}

// With a beta of 0, not even a NaN in `self` reaches the result.
Value added_to(const Operand& self, const Value& product, DType dtype, const Operand& beta,
               const Operand& alpha) {
  require(self.dtype() == dtype && self.rank() <= product.rank());
  const Value addend = expand_to(scaled(widened(self.value()), beta), product.shape());
  const Value result = scaled(product, alpha);
  return cast(beta.guarded_host_value() == 0.0 ? result : result + addend, dtype);
}

Value mm(const Operand& a, const Operand& b) { return cast(product_of(a, b, 2), a.dtype()); }
LOWER(mm, "mm");

Value int_mm(const Operand& a, const Operand& b) {
  // Older versions of PyTorch refuse an unsigned operand.
  require(a.dtype() == DType::I8, "Bellows compiles it only for int8");
  require(b.dtype() == DType::I8);
  return mm(a.as(DType::I32), b.as(DType::I32));
}
LOWER(int_mm, "_int_mm");

Value bmm(const Operand& a, const Operand& b) { return cast(product_of(a, b, 3), a.dtype()); }
LOWER(bmm, "bmm");

Value mv(const Operand& a, const Operand& b) {
  return cast(product_with_vector(a, b, 2), a.dtype());
}
LOWER(mv, "mv");

Value dot(const Operand& a, const Operand& b) {
  return cast(product_with_vector(a, b, 1), a.dtype());
}
LOWER(dot, "dot", "vdot");

Value addmm(const Operand& self, const Operand& a, const Operand& b, const Operand& beta,
            const Operand& alpha) {
  return added_to(self, product_of(a, b, 2), a.dtype(), beta, alpha);
}
LOWER(addmm, "addmm");

Value baddbmm(const Operand& self, const Operand& a, const Operand& b, const Operand& beta,
              const Operand& alpha) {
  return added_to(self, product_of(a, b, 3), a.dtype(), beta, alpha);
}
LOWER(baddbmm, "baddbmm");

// Eager rounds narrow floats after each matrix of the batch.
Value addbmm(const Operand& self, const Operand& a, const Operand& b, const Operand& beta,
             const Operand& alpha) {
  require(!is_narrow_float(a.dtype()), "Bellows does not compile it for 16-bit floats");
  return added_to(self, reduce(product_of(a, b, 3), Combiner::Sum, {0}), a.dtype(), beta, alpha);
}
LOWER(addbmm, "addbmm");

Value addmv(const Operand& self, const Operand& a, const Operand& b, const Operand& beta,
            const Operand& alpha) {
  return added_to(self, product_with_vector(a, b, 2), a.dtype(), beta, alpha);
}
LOWER(addmv, "addmv");

Result addr(const Operand& self, const Operand& a, const Operand& b, const Operand& beta,
            const Operand& alpha) {
  require_same_numbers(a, b);
  require(a.rank() == 1 && b.rank() == 1);
  for (const Operand* factor : {&beta, &alpha}) {
    require(factor->dtype() != DType::Bool && can_cast(factor->dtype(), a.dtype()));
  }
  const Value outer = aligned_at(widened(a.value()), 0, 2) * widened(b.value());
  return {added_to(self, outer, a.dtype(), beta, alpha), pointwise_layout(outer.shape(), {&self})};
}
LOWER(addr, "addr");

// 0 and then the end of each group, as sizes that depend on the data.
SmallVector<Size> group_bounds(const Operand& offsets, const Size& total) {
  require(offsets.rank() == 1 && offsets.dtype() == DType::I32);
  const Value ends = offsets.as(DType::I64);
  const Value valid =
      checked(ends, offsets_are_ordered(ends, total), ErrorKind::Runtime,
              "grouped_mm: offs must not decrease, and must lie in [0, {}]", {size_value(total)});
  SmallVector<Size> bounds = {0};
  for (int64_t group = 0, count = force(offsets.size(0)); group < count; ++group) {
    bounds.push_back(bounded_size(take_at(valid, 0, group), total));
  }
  return bounds;
}

// The offsets part the rows of `a`, the columns of `b` or, for two matrices, the inner dimension.
Value grouped_mm(const Operand& a, const Operand& b, const std::optional<Operand>& offsets,
                 const std::optional<Operand>& bias, std::optional<DType> out_dtype) {
  const DType dtype = a.dtype();
  require(dtype == b.dtype() && arithmetic_type(dtype) == DType::F32);
  require(!bias && out_dtype.value_or(dtype) == dtype);
  require((a.rank() == 2 || a.rank() == 3) && (b.rank() == 2 || b.rank() == 3));
  require(offsets.has_value() == (a.rank() == 2 || b.rank() == 2));
  if (!offsets) {
    return bmm(a, b);
  }
  require_equal(a.size(a.rank() - 1), b.size(b.rank() - 2));
  const Value left = widened(a.value());
  const Value right = widened(b.value());
  const Size total = b.rank() == 3 ? a.size(0) : b.size(a.rank() == 3 ? 1 : 0);
  const SmallVector<Size> bounds = group_bounds(*offsets, total);
  require(bounds.size() > 1);
  if (a.rank() != b.rank()) {
    require_equal((a.rank() == 3 ? a : b).size(0), offsets->size(0));
  }

  const auto times = [&](const Value& x, const Value& y) {
    return with_factors_of(dtype, matmul(x, y));
  };
  SmallVector<Value> parts;
  for (int group = 0; group + 1 < count_of(bounds); ++group) {
    const auto part = [&](const Value& x, int dim) {
      return slice(x, dim, bounds[group], bounds[group + 1] - bounds[group]);
    };
    if (b.rank() == 3) {
      parts.push_back(times(part(left, 0), take_at(right, 0, group)));
    } else if (a.rank() == 3) {
      parts.push_back(times(take_at(left, 0, group), part(right, 1)));
    } else {
      parts.push_back(unsqueeze(times(part(left, 1), part(right, 0)), 0));
    }
  }
  const int dim = a.rank() == 3 ? 1 : 0;
  if (a.rank() != b.rank()) {
    parts.push_back(zeros(with_size(parts[0].shape(), dim, total - bounds.back()), DType::F32));
  }
  return cast(concat(parts, dim), dtype);
}
LOWER(grouped_mm, "_grouped_mm");

}  // namespace
}  // namespace bellows
