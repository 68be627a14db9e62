#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "bellows/backends/pjrt/padding/lengths.h"
#include "bellows/ir/dtype.h"
#include "bellows/ir/prim.h"

// StableHLO operations on static shapes, written as MLIR text in its generic form.

namespace bellows::pjrt {

class Function;

/// A value in a function, which must outlive it.
struct Tensor {
  Function* function = nullptr;
  std::string name;
  DType dtype{};
  Lengths shape;

  explicit operator bool() const { return function != nullptr; }
  int rank() const { return count_of(shape); }
  bool is_empty() const { return element_count(shape) == 0; }
  std::string type() const;
};

/// The body of a function. An operation that is asked for twice is written once.
class Function {
 public:
  explicit Function(int device_count = 1) : device_count_(device_count) {}

  /// Among how many devices XLA will divide it.
  int device_count() const { return device_count_; }

  /// `details` is the operation's regions and attributes.
  Tensor add(std::string_view operation, ArrayRef<Tensor> operands, const std::string& details,
             DType dtype, ArrayRef<int64_t> shape);
  /// The same for several results. They take the dtypes and shapes of `results`.
  SmallVector<Tensor> add_several(std::string_view operation, ArrayRef<Tensor> operands,
                                  const std::string& details, ArrayRef<Tensor> results);

  /// A loop of `count` turns. `body(turn, carried)` writes one, and gives what the next is to get.
  SmallVector<Tensor> repeat(
      const Tensor& count, ArrayRef<Tensor> initial,
      FunctionRef<SmallVector<Tensor>(const Tensor&, ArrayRef<Tensor>)> body);

  Tensor constant(Bits bits, DType dtype);
  Tensor number(double value, DType dtype) { return constant(to_bits(value, dtype), dtype); }
  Tensor integer(int64_t value, DType dtype = DType::I64) {
    return constant(to_bits(value, dtype), dtype);
  }
  /// NaN, or its like in other types, so that padding that leaks does not go unnoticed.
  Tensor garbage(DType dtype) { return constant(garbage_bits(dtype), dtype); }
  Tensor iota(ArrayRef<int64_t> shape, int dim = 0, DType dtype = DType::I64);

  const std::string& text() const { return text_; }

  static Bits garbage_bits(DType dtype) {
    return dtype == DType::Bool ? 1 : ~Bits{0} >> (64 - 8 * byte_size(dtype));
  }

 private:
  std::string new_name() { return '%' + std::to_string(name_count_++); }
  std::string add_line(const std::string& operation, int result_count = 1);
  /// A region with these arguments' types, which returns what `body` gives for them.
  std::string region(SmallVector<Tensor> arguments,
                     FunctionRef<SmallVector<Tensor>(ArrayRef<Tensor>)> body);

  int device_count_;
  std::string text_;
  std::unordered_map<std::string, std::string> names_;
  int64_t name_count_ = 0;
};

/// The numbers with commas between them.
template <typename List>
std::string joined(const List& numbers) {
  std::string result;
  for (const auto number : numbers) result += (result.empty() ? "" : ", ") + std::to_string(number);
  return result;
}

template <typename List>
std::string array_attribute(const List& numbers) {
  return numbers.empty() ? "array<i64>" : "array<i64: " + joined(numbers) + ">";
}

/// The dtype for positions among so many elements. Accelerators emulate 64-bit integers.
inline DType index_type(int64_t count) { return count <= INT32_MAX ? DType::I32 : DType::I64; }

/// The dimensions from `begin` up to `end`.
Dims dim_range(int begin, int end);

// Elementwise. An operand of rank 0 is broadcast.
Tensor unary(std::string_view operation, const Tensor& x);
Tensor binary(std::string_view operation, const Tensor& a, const Tensor& b);
Tensor compare(std::string_view direction, const Tensor& a, const Tensor& b);
Tensor select(const Tensor& condition, const Tensor& if_true, const Tensor& if_false);
Tensor convert(const Tensor& x, DType dtype);
Tensor reinterpret(const Tensor& x, DType dtype);

inline Tensor operator+(const Tensor& a, const Tensor& b) { return binary("add", a, b); }
inline Tensor operator-(const Tensor& a, const Tensor& b) { return binary("subtract", a, b); }
inline Tensor operator*(const Tensor& a, const Tensor& b) { return binary("multiply", a, b); }
inline Tensor operator/(const Tensor& a, const Tensor& b) { return binary("divide", a, b); }
inline Tensor operator%(const Tensor& a, const Tensor& b) { return binary("remainder", a, b); }
inline Tensor operator^(const Tensor& a, const Tensor& b) { return binary("xor", a, b); }
inline Tensor operator<(const Tensor& a, const Tensor& b) { return compare("LT", a, b); }
inline Tensor operator<=(const Tensor& a, const Tensor& b) { return compare("LE", a, b); }
inline Tensor equal(const Tensor& a, const Tensor& b) { return compare("EQ", a, b); }
inline Tensor minimum(const Tensor& a, const Tensor& b) { return binary("minimum", a, b); }
inline Tensor maximum(const Tensor& a, const Tensor& b) { return binary("maximum", a, b); }

/// The conjunction of two conditions, where a null one always holds.
Tensor both(const Tensor& a, const Tensor& b);

/// Dimension i of `x` becomes dimension dims[i] of `shape`, in any order.
Tensor broadcast(const Tensor& x, ArrayRef<int64_t> shape, ArrayRef<int> dims = {});
Tensor transpose(const Tensor& x, ArrayRef<int> order);
Tensor reshape(const Tensor& x, ArrayRef<int64_t> shape);
Tensor slice(const Tensor& x, int dim, int64_t start, int64_t length, int64_t op = 1);
Tensor reverse(const Tensor& x, ArrayRef<int> dims);
Tensor concatenate(ArrayRef<Tensor> parts, int dim);

/// An array of `shape` that has `x` from `starts` on, as far as it fits, and `filler` elsewhere.
Tensor pad(const Tensor& x, ArrayRef<int64_t> starts, ArrayRef<int64_t> shape,
           const Tensor& filler);

/// Cuts or extends the end of each dimension. New elements are garbage.
Tensor resize(const Tensor& x, ArrayRef<int64_t> shape);
Tensor resize(const Tensor& x, int dim, int64_t length);

/// The same value, stored before anything uses it. XLA cannot see how it came about.
Tensor stored(const Tensor& x);
/// The same, and nothing uses any of them until all are there.
SmallVector<Tensor> stored_together(ArrayRef<Tensor> tensors);

/// The same value, which no device holds only a part of along these dimensions. XLA chooses how to
/// divide the others.
Tensor undivided(const Tensor& x, ArrayRef<int> dims);

/// Both move `start` back if what they touch would not fit.
Tensor dynamic_slice(const Tensor& x, int dim, const Tensor& start, int64_t length);
Tensor dynamic_update(const Tensor& base, const Tensor& update, int dim, const Tensor& start);

/// `indices` has one shape for each of the `indexed` dimensions of `x`. The result has that shape,
/// followed by the other dimensions of `x`. An index that is out of range reads some element.
Tensor gather(const Tensor& x, ArrayRef<int> indexed, ArrayRef<Tensor> indices);
/// The inverse of `gather`. An update whose index is out of range is dropped. `is_unique` promises
/// that no two of the others meet, which spares a GPU its atomic operations.
Tensor scatter(const Tensor& base, const Tensor& update, ArrayRef<int> indexed,
               ArrayRef<Tensor> indices, Combiner combiner, bool is_unique = false);
/// Gathers along one dimension, by positions of rank 1.
Tensor take(const Tensor& x, int dim, const Tensor& positions);

Tensor identity_of(Function& function, Combiner combiner, DType dtype);
Tensor reduce(const Tensor& x, Combiner combiner, ArrayRef<int> dims);
Tensor scan(const Tensor& x, Combiner combiner, int dim);

/// The positions that sort integers along the last dimension, stably.
Tensor sorting_positions(const Tensor& keys);

/// The positions of the `count` greatest F32 in each row, in the total order of IEEE 754. Of equal
/// ones the earlier comes first.
Tensor top_positions(const Tensor& rows, int64_t count);

/// How a product or a convolution works.
struct Multiplication {
  DType result_dtype;
  /// HIGHEST, HIGH or DEFAULT. Below HIGHEST, an accelerator rounds F32 factors to fewer digits.
  std::string_view precision;

  std::string attribute() const;
};

/// The result has the batch dimensions, then the free ones of `a`, then those of `b`.
Tensor dot(const Tensor& a, const Tensor& b, ArrayRef<int> a_batch, ArrayRef<int> b_batch,
           int a_summed, int b_summed, Multiplication multiplication);

}  // namespace bellows::pjrt
