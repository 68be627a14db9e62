#include "bellows/backends/pjrt/emit/hlo.h"

#include <algorithm>
#include <iomanip>
#include <utility>

#include "bellows/support/error.h"

namespace bellows::pjrt {
namespace {

std::string tensor_type(DType dtype, ArrayRef<int64_t> shape = {}) {
  std::string type = "tensor<";
  for (const int64_t length : shape) type += std::to_string(length) + 'x';
  type += dtype == DType::Bool ? "i1" : dtype == DType::U8 ? "ui8" : name_of(dtype);
  return type + '>';
}

std::string literal(Bits bits, DType dtype) {
  if (dtype == DType::Bool) return bits != 0 ? "true" : "false";
  if (is_integer(dtype)) return std::to_string(bits_to_integer(bits, dtype));
  return text("0x", std::hex, std::uppercase, std::setfill('0'), std::setw(2 * byte_size(dtype)),
              bits);
}

const Lengths& common_shape(const Tensor& a, const Tensor& b) {
  return a.rank() == 0 ? b.shape : a.shape;
}

Tensor spread(const Tensor& x, ArrayRef<int64_t> shape) {
  return x.rank() == 0 ? broadcast(x, shape) : x;
}

Lengths with_length(Lengths shape, int dim, int64_t length) {
  shape[dim] = length;
  return shape;
}

Tensor slice_all(const Tensor& x, const Lengths& starts, const Lengths& shape,
                 const Lengths& steps) {
  if (shape == x.shape) return x;
  Lengths limits = starts;
  for (int dim = 0; dim < x.rank(); ++dim) {
    if (shape[dim] > 0) limits[dim] += (shape[dim] - 1) * steps[dim] + 1;
  }
  return x.function->add("stablehlo.slice", {x},
                         text("{start_indices = ", array_attribute(starts), ", limit_indices = ",
                              array_attribute(limits), ", strides = ", array_attribute(steps), "}"),
                         x.dtype, shape);
}

void append_starts(SmallVector<Tensor>& operands, int rank, int dim, const Tensor& start) {
  const Tensor zero = start.function->integer(0, start.dtype);
  for (int i = 0; i < rank; ++i) operands.push_back(i == dim ? start : zero);
}

std::string_view combining_operation(Combiner combiner) {
  switch (combiner) {
    case Combiner::Replace:
      return "";
    case Combiner::Sum:
      return "add";
    case Combiner::Product:
      return "multiply";
    case Combiner::Max:
      return "maximum";
    case Combiner::Min:
      return "minimum";
  }
  std::abort();
}

std::string combiner_region(Combiner combiner, DType dtype) {
  const std::string type = tensor_type(dtype);
  const std::string header = text("({ ^bb0(%old: ", type, ", %new: ", type, "): ");
  if (combiner == Combiner::Replace) return text(header, "stablehlo.return %new : ", type, " }) ");
  return text(header, "%both = stablehlo.", combining_operation(combiner), " %old, %new : ", type,
              " stablehlo.return %both : ", type, " }) ");
}

// Index vectors into `table`, along a new last dimension.
Tensor stack(ArrayRef<Tensor> indices, const Tensor& table) {
  const DType dtype = index_type(element_count(table.shape));
  Lengths shape = indices[0].shape;
  shape.push_back(1);
  SmallVector<Tensor> columns;
  for (const Tensor& index : indices) columns.push_back(reshape(convert(index, dtype), shape));
  return concatenate(columns, indices[0].rank());
}

std::string types_of(ArrayRef<Tensor> tensors) {
  std::string types;
  for (const Tensor& tensor : tensors) types += (types.empty() ? "" : ", ") + tensor.type();
  return types;
}

std::string operation_text(std::string_view operation, ArrayRef<Tensor> operands,
                           const std::string& details, const std::string& result_type) {
  std::string names;
  for (const Tensor& operand : operands) names += (names.empty() ? "" : ", ") + operand.name;
  return '"' + std::string(operation) + "\"(" + names + ") " + details +
         (details.empty() ? ": (" : " : (") + types_of(operands) + ") -> " + result_type;
}

}  // namespace

std::string Tensor::type() const { return tensor_type(dtype, shape); }

std::string Function::add_line(const std::string& operation, int result_count) {
  const auto [entry, is_new] = names_.try_emplace(operation);
  if (is_new) {
    entry->second = new_name();
    text_ += "    " + entry->second;
    if (result_count > 1) text_ += ':' + std::to_string(result_count);
    text_ += " = " + operation + '\n';
  }
  return entry->second;
}

Tensor Function::add(std::string_view operation, ArrayRef<Tensor> operands,
                     const std::string& details, DType dtype, ArrayRef<int64_t> shape) {
  const std::string line = operation_text(operation, operands, details, tensor_type(dtype, shape));
  return {this, add_line(line), dtype, Lengths(shape)};
}

SmallVector<Tensor> Function::add_several(std::string_view operation, ArrayRef<Tensor> operands,
                                          const std::string& details, ArrayRef<Tensor> results) {
  const std::string name =
      add_line(operation_text(operation, operands, details, '(' + types_of(results) + ')'),
               count_of(results));
  SmallVector<Tensor> named;
  for (const Tensor& result : results) {
    named.push_back({this, name + '#' + std::to_string(named.size()), result.dtype, result.shape});
  }
  return named;
}

std::string Function::region(SmallVector<Tensor> arguments,
                             FunctionRef<SmallVector<Tensor>(ArrayRef<Tensor>)> body) {
  std::string declared;
  for (Tensor& argument : arguments) {
    argument.name = new_name();
    declared += (declared.empty() ? "" : ", ") + argument.name + ": " + argument.type();
  }
  // What a region computes is not visible after it.
  const auto visible = names_;
  const std::string outer = std::exchange(text_, "{ ^bb0(" + declared + "):\n");
  const std::string last = operation_text("stablehlo.return", body(arguments), "", "()");
  names_ = visible;
  return std::exchange(text_, outer) + "    " + last + "\n    }";
}

SmallVector<Tensor> Function::repeat(
    const Tensor& count, ArrayRef<Tensor> initial,
    FunctionRef<SmallVector<Tensor>(const Tensor&, ArrayRef<Tensor>)> body) {
  SmallVector<Tensor> carried(initial);
  carried.push_back(integer(0));
  const std::string condition = region(
      carried, [&](ArrayRef<Tensor> now) { return SmallVector<Tensor>{now.back() < count}; });
  const std::string turn = region(carried, [&](ArrayRef<Tensor> now) {
    SmallVector<Tensor> next = body(now.back(), now.drop_back());
    next.push_back(now.back() + integer(1));
    return next;
  });
  carried = add_several("stablehlo.while", carried, '(' + condition + ", " + turn + ')', carried);
  carried.pop_back();
  return carried;
}

Tensor Function::constant(Bits bits, DType dtype) {
  return add("stablehlo.constant", {},
             "{value = dense<" + literal(bits, dtype) + "> : " + tensor_type(dtype) + "}", dtype,
             {});
}

Tensor Function::iota(ArrayRef<int64_t> shape, int dim, DType dtype) {
  return add("stablehlo.iota", {}, "{iota_dimension = " + std::to_string(dim) + " : i64}", dtype,
             shape);
}

Dims dim_range(int begin, int end) {
  Dims dims(end - begin);
  std::iota(dims.begin(), dims.end(), begin);
  return dims;
}

Tensor unary(std::string_view operation, const Tensor& x) {
  return x.function->add("stablehlo." + std::string(operation), {x}, "", x.dtype, x.shape);
}

Tensor binary(std::string_view operation, const Tensor& a, const Tensor& b) {
  const Lengths& shape = common_shape(a, b);
  return a.function->add("stablehlo." + std::string(operation),
                         {spread(a, shape), spread(b, shape)}, "", a.dtype, shape);
}

Tensor compare(std::string_view direction, const Tensor& a, const Tensor& b) {
  const Lengths& shape = common_shape(a, b);
  // The type is optional, but without it XLA compares constants as if they were unsigned.
  const bool is_unsigned = a.dtype == DType::Bool || a.dtype == DType::U8;
  const char* type = is_float(a.dtype) ? "FLOAT" : is_unsigned ? "UNSIGNED" : "SIGNED";
  return a.function->add("stablehlo.compare", {spread(a, shape), spread(b, shape)},
                         text("{comparison_direction = #stablehlo<comparison_direction ", direction,
                              ">, compare_type = #stablehlo<comparison_type ", type, ">}"),
                         DType::Bool, shape);
}

Tensor select(const Tensor& condition, const Tensor& if_true, const Tensor& if_false) {
  const Lengths& shape = condition.rank() > 0 ? condition.shape : common_shape(if_true, if_false);
  return condition.function->add(
      "stablehlo.select",
      {spread(condition, shape), spread(if_true, shape), spread(if_false, shape)}, "",
      if_true.dtype, shape);
}

Tensor convert(const Tensor& x, DType dtype) {
  return x.dtype == dtype ? x : x.function->add("stablehlo.convert", {x}, "", dtype, x.shape);
}

Tensor reinterpret(const Tensor& x, DType dtype) {
  return x.dtype == dtype ? x
                          : x.function->add("stablehlo.bitcast_convert", {x}, "", dtype, x.shape);
}

Tensor both(const Tensor& a, const Tensor& b) {
  if (!a || !b) return a ? a : b;
  return binary("and", a, b);
}

Tensor broadcast(const Tensor& x, ArrayRef<int64_t> shape, ArrayRef<int> dims) {
  if (shape.equals(x.shape) && std::ranges::is_sorted(dims)) return x;
  return x.function->add("stablehlo.broadcast_in_dim", {x},
                         "{broadcast_dimensions = " + array_attribute(dims) + "}", x.dtype, shape);
}

Tensor transpose(const Tensor& x, ArrayRef<int> order) {
  if (std::ranges::is_sorted(order)) return x;
  Lengths shape;
  for (const int dim : order) shape.push_back(x.shape[dim]);
  return x.function->add("stablehlo.transpose", {x},
                         "{permutation = " + array_attribute(order) + "}", x.dtype, shape);
}

Tensor reshape(const Tensor& x, ArrayRef<int64_t> shape) {
  return shape.equals(x.shape) ? x : x.function->add("stablehlo.reshape", {x}, "", x.dtype, shape);
}

Tensor slice(const Tensor& x, int dim, int64_t start, int64_t length, int64_t op) {
  return slice_all(x, with_length(Lengths(x.rank(), 0), dim, start),
                   with_length(x.shape, dim, length), with_length(Lengths(x.rank(), 1), dim, op));
}

Tensor reverse(const Tensor& x, ArrayRef<int> dims) {
  return x.function->add("stablehlo.reverse", {x}, "{dimensions = " + array_attribute(dims) + "}",
                         x.dtype, x.shape);
}

Tensor concatenate(ArrayRef<Tensor> parts, int dim) {
  if (parts.size() == 1) return parts[0];
  int64_t length = 0;
  for (const Tensor& part : parts) length += part.shape[dim];
  return parts[0].function->add("stablehlo.concatenate", parts,
                                text("{dimension = ", dim, " : i64}"), parts[0].dtype,
                                with_length(parts[0].shape, dim, length));
}

Tensor pad(const Tensor& x, ArrayRef<int64_t> starts, ArrayRef<int64_t> shape,
           const Tensor& filler) {
  Lengths kept;
  Lengths before;
  Lengths added;
  for (int dim = 0; dim < x.rank(); ++dim) {
    kept.push_back(std::clamp<int64_t>(shape[dim] - starts[dim], 0, x.shape[dim]));
    before.push_back(std::min(starts[dim], shape[dim]));
    added.push_back(shape[dim] - before.back() - kept.back());
  }
  const Lengths zeros(x.rank(), 0);
  Tensor cut = slice_all(x, zeros, kept, Lengths(x.rank(), 1));
  if (shape.equals(kept)) return cut;
  return x.function->add("stablehlo.pad", {cut, filler},
                         text("{edge_padding_low = ", array_attribute(before),
                              ", edge_padding_high = ", array_attribute(added),
                              ", interior_padding = ", array_attribute(zeros), "}"),
                         x.dtype, shape);
}

Tensor resize(const Tensor& x, ArrayRef<int64_t> shape) {
  if (shape.equals(x.shape)) return x;
  return pad(x, Lengths(x.rank(), 0), shape, x.function->garbage(x.dtype));
}

Tensor resize(const Tensor& x, int dim, int64_t length) {
  return resize(x, with_length(x.shape, dim, length));
}

Tensor stored(const Tensor& x) {
  return x.function->add("stablehlo.optimization_barrier", {x}, "", x.dtype, x.shape);
}

SmallVector<Tensor> stored_together(ArrayRef<Tensor> tensors) {
  return tensors[0].function->add_several("stablehlo.optimization_barrier", tensors, "", tensors);
}

Tensor dynamic_slice(const Tensor& x, int dim, const Tensor& start, int64_t length) {
  const Lengths shape = with_length(x.shape, dim, length);
  SmallVector<Tensor> operands{x};
  append_starts(operands, x.rank(), dim, start);
  return x.function->add("stablehlo.dynamic_slice", operands,
                         "{slice_sizes = " + array_attribute(shape) + "}", x.dtype, shape);
}

Tensor dynamic_update(const Tensor& base, const Tensor& update, int dim, const Tensor& start) {
  SmallVector<Tensor> operands{base, update};
  append_starts(operands, base.rank(), dim, start);
  return base.function->add("stablehlo.dynamic_update_slice", operands, "", base.dtype, base.shape);
}

Tensor undivided(const Tensor& x, ArrayRef<int> dims) {
  if (x.function->device_count() == 1 || dims.empty()) return x;
  Dims others = dim_range(0, x.rank());
  llvm::erase_if(others, [&](int dim) { return llvm::is_contained(dims, dim); });
  const std::string freedom = others.empty() ? "" : text("unspecified_dims=[", joined(others), "]");
  return x.function->add("stablehlo.custom_call", {x},
                         text(R"({call_target_name = "Sharding", mhlo.sharding = "{replicated}", )",
                              "backend_config = \"", freedom, "\"}"),
                         x.dtype, x.shape);
}

Tensor gather(const Tensor& x, ArrayRef<int> indexed, ArrayRef<Tensor> indices) {
  const int index_rank = indices[0].rank();
  Lengths shape = indices[0].shape;
  Lengths window = x.shape;
  for (int dim = 0; dim < x.rank(); ++dim) {
    if (std::ranges::count(indexed, dim) > 0) {
      window[dim] = 1;
    } else {
      shape.push_back(x.shape[dim]);
    }
  }
  if (x.is_empty()) return broadcast(x.function->garbage(x.dtype), shape);
  return x.function->add(
      "stablehlo.gather", {x, stack(indices, x)},
      text("{dimension_numbers = #stablehlo.gather<offset_dims = [",
           joined(dim_range(index_rank, count_of(shape))), "], collapsed_slice_dims = [",
           joined(indexed), "], start_index_map = [", joined(indexed),
           "], index_vector_dim = ", index_rank, ">, slice_sizes = ", array_attribute(window), "}"),
      x.dtype, shape);
}

Tensor scatter(const Tensor& base, const Tensor& update, ArrayRef<int> indexed,
               ArrayRef<Tensor> indices, Combiner combiner, bool is_unique) {
  if (base.is_empty() || update.is_empty()) return base;
  const int index_rank = indices[0].rank();
  // XLA's partitioner would also scatter the padding of uneven tiles, onto the first element.
  Dims uneven = dim_range(0, index_rank);
  llvm::erase_if(uneven,
                 [&](int dim) { return update.shape[dim] % base.function->device_count() == 0; });
  return base.function->add(
      "stablehlo.scatter",
      {base, undivided(stack(indices, base), uneven), undivided(update, uneven)},
      text(combiner_region(combiner, base.dtype),
           "{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [",
           joined(dim_range(index_rank, update.rank())), "], inserted_window_dims = [",
           joined(indexed), "], scatter_dims_to_operand_dims = [", joined(indexed),
           "], index_vector_dim = ", index_rank,
           ">, unique_indices = ", is_unique ? "true" : "false", "}"),
      base.dtype, base.shape);
}

Tensor take(const Tensor& x, int dim, const Tensor& positions) {
  Dims order = dim_range(1, x.rank());
  order.insert(order.begin() + dim, 0);
  return transpose(gather(x, {dim}, {positions}), order);
}

Tensor identity_of(Function& function, Combiner combiner, DType dtype) {
  if (combiner == Combiner::Max) return function.constant(lowest_bits(dtype), dtype);
  if (combiner == Combiner::Min) return function.constant(highest_bits(dtype), dtype);
  return function.integer(combiner == Combiner::Product ? 1 : 0, dtype);
}

Tensor reduce(const Tensor& x, Combiner combiner, ArrayRef<int> dims) {
  Lengths shape;
  for (int dim = 0; dim < x.rank(); ++dim) {
    if (std::ranges::count(dims, dim) == 0) shape.push_back(x.shape[dim]);
  }
  return x.function->add(
      "stablehlo.reduce", {x, identity_of(*x.function, combiner, x.dtype)},
      combiner_region(combiner, x.dtype) + "{dimensions = " + array_attribute(dims) + "}", x.dtype,
      shape);
}

// XLA recognises a window as long as its dimension, and rewrites it to take linear time.
Tensor scan(const Tensor& x, Combiner combiner, int dim) {
  std::string padding;
  for (int i = 0; i < x.rank(); ++i) {
    padding += text(i == 0 ? "[" : ", [", i == dim ? x.shape[dim] - 1 : 0, ", 0]");
  }
  return x.function->add("stablehlo.reduce_window",
                         {x, identity_of(*x.function, combiner, x.dtype)},
                         text(combiner_region(combiner, x.dtype), "{window_dimensions = ",
                              array_attribute(with_length(Lengths(x.rank(), 1), dim, x.shape[dim])),
                              ", padding = dense<[", padding, "]> : tensor<", x.rank(), "x2xi64>}"),
                         x.dtype, x.shape);
}

Tensor sorting_positions(const Tensor& keys) {
  const int last = keys.rank() - 1;
  const Tensor positions = keys.function->iota(keys.shape, last, index_type(keys.shape[last]));
  const std::string key = tensor_type(keys.dtype);
  const std::string position = tensor_type(positions.dtype);
  const std::string details =
      text("({ ^bb0(%a: ", key, ", %b: ", key, ", %i: ", position, ", %j: ", position,
           "): %less = stablehlo.compare LT, %a, %b : (", key, ", ", key,
           ") -> tensor<i1> stablehlo.return %less : tensor<i1> }) {dimension = ", last,
           " : i64, is_stable = true}");
  return keys.function->add_several("stablehlo.sort", {keys, positions}, details,
                                    {keys, positions})[1];
}

Tensor top_positions(const Tensor& rows, int64_t count) {
  const Lengths shape{rows.shape[0], count};
  return rows.function->add_several(
      "chlo.top_k", {rows}, text("{k = ", count, " : i64}"),
      {{.dtype = rows.dtype, .shape = shape}, {.dtype = DType::I32, .shape = shape}})[1];
}

std::string Multiplication::attribute() const {
  const std::string each = text("#stablehlo<precision ", precision, ">");
  return text("precision_config = [", each, ", ", each, "]");
}

Tensor dot(const Tensor& a, const Tensor& b, ArrayRef<int> a_batch, ArrayRef<int> b_batch,
           int a_summed, int b_summed, Multiplication multiplication) {
  Lengths shape;
  for (const int dim : a_batch) shape.push_back(a.shape[dim]);
  const auto append_free = [&](const Tensor& x, ArrayRef<int> batch, int summed) {
    for (int dim = 0; dim < x.rank(); ++dim) {
      if (dim != summed && std::ranges::count(batch, dim) == 0) shape.push_back(x.shape[dim]);
    }
  };
  append_free(a, a_batch, a_summed);
  append_free(b, b_batch, b_summed);
  return a.function->add(
      "stablehlo.dot_general", {a, b},
      text("{dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [", joined(a_batch),
           "], rhs_batching_dimensions = [", joined(b_batch), "], lhs_contracting_dimensions = [",
           a_summed, "], rhs_contracting_dimensions = [", b_summed, "]>, ",
           multiplication.attribute(), "}"),
      multiplication.result_dtype, shape);
}

}  // namespace bellows::pjrt
