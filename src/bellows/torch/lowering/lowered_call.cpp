#include "bellows/torch/lowering/lowered_call.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>

#include "bellows/runtime/execution/failures.h"
#include "bellows/runtime/execution/step_boundary.h"
#include "bellows/torch/lowering/complex_lowering.h"
#include "bellows/torch/lowering/recomputation.h"
#include "bellows/torch/lowering/record_call.h"
#include "bellows/torch/lowering/rules.h"
#include "bellows/torch/tensor/boundary.h"
#include "bellows/torch/tensor/complex.h"
#include "bellows/torch/tensor/storage.h"
#include "bellows/torch/tensor/tensor.h"

namespace bellows {
namespace {

struct Write {
  c10::TensorImpl* tensor;
  Value value;
  Value imaginary;
};

// Protected by the graph's lock.
std::vector<Write> queued_writes;

bool overlaps_itself(const c10::TensorImpl& tensor) {
  if (!symbolic_geometry(tensor) && tensor.is_contiguous()) return false;
  const Geometry geometry = geometry_of(tensor);
  for (int dim = 0; dim < geometry.rank(); ++dim) {
    if (geometry.strides[dim] == 0 && !surely(is_at_most(geometry.sizes[dim], 1))) return true;
  }
  return false;
}

// The overlaps that eager refuses. It does not look into tensors with gaps, and neither does this.
bool clashes(const c10::TensorImpl& written, const c10::TensorImpl& read, bool is_pointwise) {
  if (!read.has_storage() || &storage_of(written) != &storage_of(read)) return false;
  // A complex tensor may meet its own real view, so then both are measured in reals.
  const auto in_common_units = [&](const c10::TensorImpl& tensor) {
    const bool is_wider = tensor.itemsize() > std::min(written.itemsize(), read.itemsize());
    return is_wider ? as_pairs(geometry_of(tensor)) : geometry_of(tensor);
  };
  const Geometry a = in_common_units(written);
  const Geometry b = in_common_units(read);
  // An empty `out=` tensor is about to grow over what is read.
  if (a.numel() == 0) return !is_pointwise;
  if (!dense_order(a) || !dense_order(b) || (is_pointwise && a == b)) return false;
  return surely(is_less(a.offset, b.offset + b.numel())) &&
         surely(is_less(b.offset, a.offset + a.numel()));
}

void require_writable(const LoweredOperator& op, const c10::IValue* arguments, int destination) {
  const c10::TensorImpl& tensor = *arguments[destination].unsafeToTensorImpl();
  for (int position = 0; position < op.inputs; ++position) {
    if (position == destination) continue;
    const c10::IValue& argument = arguments[position];
    const bool is_pointwise = op.is_pointwise || (position == 0 && op.adds_to_self);
    for (const auto& read :
         argument.isList() ? argument.toListRef() : c10::ArrayRef<c10::IValue>(argument)) {
      require(!read.isTensor() || !clashes(tensor, *read.unsafeToTensorImpl(), is_pointwise),
              "it writes to memory that it also reads");
    }
  }
}

// An empty `out=` tensor takes the result's shape.
void resize_output(c10::TensorImpl& tensor, const Result& result) {
  Shape shape;
  for (const Size& size : result.value.shape()) shape.push_back(force(size));
  const int64_t bytes = (product(shape).constant() + tensor.storage_offset()) *
                        static_cast<int64_t>(tensor.itemsize());
  c10::StorageImpl& storage = *tensor.unsafe_storage().unsafeGetStorageImpl();
  if (bytes > force(bytes_of(storage))) resize_storage(storage, bytes);
  set_geometry(tensor, {shape, dense_strides(shape, result.layout), tensor.storage_offset()});
}

// `cat` casts each part to its `out=` tensor, which is how FSDP widens its gradients. Parts of
// several dtypes would be rounded twice on their way through the joined value.
bool casts_into_out(const LoweredOperator& op, const c10::IValue* arguments) {
  const auto dtype_of = [](const c10::IValue& part) { return part.toTensor().scalar_type(); };
  return op.schema->name() == "aten::cat" &&
         llvm::all_equal(llvm::map_range(arguments[0].toListRef(), dtype_of));
}

void write_result(const LoweredOperator& op, const c10::IValue* arguments, int destination,
                  const Result& result) {
  c10::TensorImpl& tensor = *arguments[destination].unsafeToTensorImpl();
  require(is_on_device(tensor) && result.value);
  const Operand target = result.imaginary ? Operand::of_part(&tensor, false) : Operand(&tensor);
  const bool is_out = destination >= op.inputs;
  require(target.dtype() == result.value.dtype() ||
              ((is_out ? casts_into_out(op, arguments) : op.is_pointwise) &&
               can_cast(result.value.dtype(), target.dtype())),
          "it writes to a tensor of another dtype than its result's");
  require_writable(op, arguments, destination);
  if (!surely_equal(target.shape(), result.value.shape())) {
    require(is_out);
    if (target.numel() == 0) {
      resize_output(tensor, result);
    } else {
      require(std::ranges::equal(
          target.shape(), result.value.shape(),
          [](const Size& a, const Size& b) { return force_condition(is_equal(a, b)); }));
    }
  }
  write_on_success(tensor, result.value, result.imaginary);
}

void require_this_device(const LoweredOperator& op, const c10::IValue* arguments) {
  if (op.device_argument >= 0 && arguments[op.device_argument].isDevice()) {
    const c10::Device device = arguments[op.device_argument].toDevice();
    require(device.type() == kDeviceType && device.index() <= 0);
  }
  if (op.layout_argument >= 0 && arguments[op.layout_argument].isInt()) {
    // Gradient formulas make plain tensors with the options of a jagged one.
    const c10::Layout layout = arguments[op.layout_argument].toLayout();
    require(layout == c10::kStrided || layout == c10::kJagged);
  }
}

bool is_complex(const c10::IValue& value) {
  if (value.isTensor())
    return c10::isComplexType(value.unsafeToTensorImpl()->dtype().toScalarType());
  return value.isComplexDouble() ||
         (value.isList() && std::ranges::any_of(value.toListRef(), is_complex));
}

bool has_complex_argument(const LoweredOperator& op, const c10::IValue* arguments, int count) {
  return std::any_of(arguments, arguments + count, is_complex) ||
         (op.dtype_argument >= 0 && arguments[op.dtype_argument].isInt() &&
          c10::isComplexType(arguments[op.dtype_argument].toScalarType()));
}

// A kernel has at most this many loops. Eager's reductions have the same limit.
void require_few_dims(int64_t rank) {
  constexpr int kMostDims = 64;
  require(rank <= kMostDims, "a tensor has over 64 dimensions");
}

// New tensors are seen by nobody yet, so they may be made under the lock.
SmallVector<at::TensorBase, 3> record(const LoweredOperator& op, const c10::IValue* arguments) {
  require_this_device(op, arguments);
  const int count = op.inputs + (op.reads_dtype_of_out ? 1 : 0);
  for (const c10::IValue& argument : ArrayRef<c10::IValue>(arguments, count)) {
    if (argument.isTensor() && argument.toTensor().defined())
      require_few_dims(argument.toTensor().dim());
  }
  const bool is_complex_call = op.complex_lowering && has_complex_argument(op, arguments, count);
  const Results results =
      (is_complex_call ? op.complex_lowering : op.lowering)(Call(arguments, count, &op));
  SmallVector<at::TensorBase, 3> tensors(results.size());
  ensure(op.returns_list || results.size() == op.destinations.size(), "a lowering gave ",
         results.size(), " results");
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].value) require_few_dims(results[i].value.rank());
    if (!op.returns_list && op.destinations[i] >= 0) {
      write_result(op, arguments, op.destinations[i], results[i]);
    } else if (results[i].imaginary) {
      tensors[i] = new_complex_tensor(results[i].value, results[i].imaginary, results[i].layout);
    } else if (results[i].value) {
      tensors[i] = new_tensor(results[i].value, results[i].layout);
    }
  }
  if (!results.empty() && results[0].value) note_result(results[0].value);
  for (const auto& [tensor, value, imaginary] : queued_writes) {
    cell_of(storage_of(*tensor))
        .write(imaginary ? written_parts(*tensor, value, imaginary)
                         : written(*tensor, with_negative_bit(value, *tensor)));
  }
  return tensors;
}

}  // namespace

void write_on_success(c10::TensorImpl& tensor, const Value& value, const Value& imaginary) {
  require(!overlaps_itself(tensor), "it writes to an expanded tensor");
  queued_writes.push_back({&tensor, value, imaginary});
}

Results RealForm::operator()(Projection project) const {
  return op_->lowering(Call(arguments_, count_, op_, project));
}

std::string_view RealForm::name_at(int position) const {
  return op_->schema->arguments()[position].name();
}

std::optional<ComplexType> RealForm::dtype() const {
  const int position = op_->reads_dtype_of_out ? op_->inputs : op_->dtype_argument;
  if (position < 0) return std::nullopt;
  return Call(arguments_, count_).get<std::optional<ComplexType>>(position);
}

LoweredOperator::LoweredOperator(Lowering lowering, const c10::FunctionSchema& schema,
                                 bool is_pointwise)
    : lowering(lowering),
      schema(&schema),
      name_hash(std::hash<std::string>()(schema.name())),
      arguments(count_of(schema.arguments())),
      inputs(arguments),
      returns_list(schema.returns().size() == 1 &&
                   schema.returns()[0].type()->kind() == c10::ListType::Kind),
      is_pointwise(is_pointwise) {
  for (int position = 0; position < arguments; ++position) {
    const c10::Argument& argument = schema.arguments()[position];
    if (argument.is_out()) inputs = std::min(inputs, position);
    if (argument.name() == "dtype") dtype_argument = position;
    if (argument.name() == "device") device_argument = position;
    if (argument.name() == "layout") layout_argument = position;
  }
  adds_to_self = schema.argumentIndexWithName("beta") && schema.argumentIndexWithName("alpha");
  for (const c10::Argument& result : schema.returns()) {
    if (result.type()->kind() == c10::IntType::Kind)
      unused_numbers.push_back(count_of(destinations));
    const auto aliases = [&](const c10::Argument& argument) {
      return result.alias_info() && argument.alias_info() &&
             *argument.alias_info() == *result.alias_info();
    };
    const auto found = std::ranges::find_if(schema.arguments(), aliases);
    destinations.push_back(found == schema.arguments().end()
                               ? -1
                               : static_cast<int>(found - schema.arguments().begin()));
  }
}

bool record_call(const LoweredOperator& op, const c10::IValue* arguments,
                 SmallVector<at::TensorBase, 3>& tensors, Declined& why) {
  return with_graph([&] {
    const uint64_t start = recorded_node_count();
    try {
      tensors = record(op, arguments);
    } catch (const Declined& declined) {
      why = declined;
      queued_writes.clear();
      drop_checks_after(start);
      return false;
    } catch (...) {
      queued_writes.clear();
      throw;
    }
    queued_writes.clear();
    note_operator(op.name_hash, static_cast<int64_t>(recorded_node_count() - start));
    return true;
  });
}

bool try_lowering(const LoweredOperator& op, std::vector<c10::IValue>& stack, Declined& why) {
  const c10::IValue* arguments = stack.data() + stack.size() - op.arguments;
  SmallVector<at::TensorBase, 3> tensors;
  if (!record_call(op, arguments, tensors, why)) return false;

  for (size_t i = 0; i < tensors.size() && !op.returns_list; ++i) {
    if (op.destinations[i] >= 0) tensors[i] = arguments[op.destinations[i]].toTensor();
  }
  torch::jit::drop(stack, op.arguments);
  if (op.returns_list) {
    stack.emplace_back(std::vector<at::Tensor>(tensors.begin(), tensors.end()));
    return true;
  }
  for (int i = 0; i < count_of(tensors); ++i) {
    const bool is_number = llvm::is_contained(op.unused_numbers, i);
    stack.push_back(is_number ? c10::IValue(0) : c10::IValue(at::Tensor(std::move(tensors[i]))));
  }
  return true;
}

}  // namespace bellows
