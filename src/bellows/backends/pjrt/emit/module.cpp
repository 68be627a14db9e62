#include "bellows/backends/pjrt/emit/module.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <unordered_set>

#include "bellows/backends/pjrt/emit/primitives.h"
#include "bellows/backends/pjrt/emit/rounding.h"
#include "bellows/backends/pjrt/emit/sharding.h"
#include "bellows/backends/pjrt/padding/donation.h"
#include "bellows/ir/shape_rules.h"
#include "bellows/support/error.h"

namespace bellows::pjrt {
namespace {

constexpr int64_t kLargeElements = 1 << 17;
constexpr int64_t kSmallUpdateRatio = 8;

Tensor table_entry(const Tensor& table, int position) {
  return reshape(slice(table, 0, position, 1), {});
}

Tensor from_bits(const Tensor& bits, DType dtype) {
  if (!is_float(dtype)) return convert(bits, dtype);
  return reinterpret(is_narrow_float(dtype) ? convert(bits, DType::I16) : bits, dtype);
}

SmallVector<bool, 6> uniform_dims(const OpContext& op) {
  const Instruction& instruction = op.instruction;
  SmallVector<bool, 6> is_uniform(instruction.rank(), false);
  if (is_elementwise(instruction.prim)) {
    for (int dim = 0; dim < instruction.rank(); ++dim) {
      is_uniform[dim] = std::ranges::all_of(op.operands, [&](const Padded* operand) {
        return operand->padded_dims.empty() || operand->is_uniform[dim];
      });
    }
  } else if (is_view(instruction.prim) || instruction.prim == Prim::Check ||
             instruction.prim == Prim::Barrier || instruction.prim == Prim::Shard) {
    const auto sources =
        dim_sources(instruction.prim, instruction.attrs, instruction.rank(), {op.tensor(0).rank()});
    for (int dim = 0; dim < instruction.rank(); ++dim) {
      is_uniform[dim] = sources[dim].operand < 0
                            ? instruction.prim == Prim::Broadcast || sources[dim].is_unit
                            : op.operand(0).is_uniform[sources[dim].dim];
    }
  }
  return is_uniform;
}

// XLA would repeat such an update inside each of its readers, and so need the old elements too.
bool is_small_update(const OpContext& op) {
  const Prim prim = op.instruction.prim;
  return (prim == Prim::Scatter || prim == Prim::UpdateSlice) &&
         element_count(op.shape) >= kLargeElements &&
         element_count(op.shape) >= kSmallUpdateRatio * element_count(op.tensor(1).shape);
}

void append(std::string& list, const std::string& item) {
  list += (list.empty() ? "" : ", ") + item;
}

// The type of an argument or a result, with its attributes.
std::string declared(const Tensor& tensor, const std::optional<Sharding>& sharding,
                     int device_count, int aliased_result = -1) {
  std::string attributes;
  if (sharding && device_count > 1) append(attributes, sharding_attribute(*sharding));
  if (aliased_result >= 0) {
    append(attributes, text("tf.aliasing_output = ", aliased_result, " : i32"));
  }
  return attributes.empty() ? tensor.type() : text(tensor.type(), " {", attributes, "}");
}

std::string module_text(const std::string& arguments, const Function& body,
                        ArrayRef<Tensor> results, ArrayRef<std::optional<Sharding>> shardings,
                        int device_count) {
  std::string names;
  std::string types;
  std::string declarations;
  for (const auto& [result, sharding] : llvm::zip(results, shardings)) {
    append(names, result.name);
    append(types, result.type());
    append(declarations, declared(result, sharding, device_count));
  }
  const std::string attributes =
      device_count > 1 ? text("attributes {mhlo.num_partitions = ", device_count, " : i32} ") : "";
  return text("module @bellows ", attributes, "{\n  func.func public @main(", arguments, ") -> (",
              declarations, ") {\n", body.text(), "    \"func.return\"(", names, ") : (", types,
              ") -> ()\n  }\n}\n");
}

class ModuleWriter {
 public:
  ModuleWriter(const Program& program, const SizeRoles& roles, const Padding& padding,
               const ModuleOptions& options)
      : program_(program),
        roles_(roles),
        padding_(padding),
        options_(options),
        sizes_(function_, program, padding, [this](const SizeTerm& term) { return leaf(term); }) {}

  Module run() && {
    const int end = options_.is_probe ? roles_.measures.back().instruction + 1
                                      : count_of(program_.instructions);
    declare_tables();
    values_.reserve(end);
    for (int id = 0; id < end; ++id) add_instruction(id);
    std::vector<Tensor> results;
    if (!options_.is_probe) results = outputs();
    if (!status_.empty()) {
      results.push_back(concatenate(status_, 0));
      module_.result_shardings.emplace_back(Sharding{});
    }
    module_.status_length = count_of(status_);
    module_.text = print(results);
    return std::move(module_);
  }

 private:
  void declare_tables() {
    const auto& slots = padding_.capacities.slots;
    for (int slot = 0; slot < count_of(slots); ++slot) {
      if (slots[slot].low != slots[slot].high) module_.integer_slots.push_back(slot);
    }
    for (const Instruction& instruction : program_.instructions) {
      if (instruction.prim != Prim::Parameter || options_.inlines_parameters) continue;
      auto& table =
          instruction.dtype == DType::F32 ? module_.float_parameters : module_.integer_parameters;
      table.push_back(instruction.argument);
    }
    std::ranges::sort(module_.integer_parameters);
    std::ranges::sort(module_.float_parameters);
    const int integer_count =
        count_of(module_.integer_slots) + count_of(module_.integer_parameters);
    integers_ = {&function_, "%integers", DType::I64, {integer_count}};
    floats_ = {&function_, "%floats", DType::F32, {count_of(module_.float_parameters)}};
  }

  static int position_in(const std::vector<int>& table, int entry) {
    return static_cast<int>(std::ranges::lower_bound(table, entry) - table.begin());
  }

  Tensor leaf(const SizeTerm& term) {
    if (term.kind == SizeTerm::Symbol) return values_.at(term.left).tensor;
    return table_entry(integers_, position_in(module_.integer_slots, term.left));
  }

  Tensor parameter(const Instruction& instruction) {
    const int index = instruction.argument;
    if (options_.inlines_parameters) {
      return function_.constant(options_.parameters[index], instruction.dtype);
    }
    if (instruction.dtype == DType::F32) {
      return table_entry(floats_, position_in(module_.float_parameters, index));
    }
    const int position =
        count_of(module_.integer_slots) + position_in(module_.integer_parameters, index);
    return from_bits(table_entry(integers_, position), instruction.dtype);
  }

  Tensor input(int id, const OpContext& op) {
    const auto given = options_.input_shapes.find(id);
    const Lengths& shape = given == options_.input_shapes.end() ? op.shape : given->second;
    arguments_.push_back(
        {&function_, text("%input", arguments_.size()), op.instruction.dtype, shape});
    const auto sharding = options_.input_shardings.find(id);
    const bool has_sharding = sharding != options_.input_shardings.end();
    module_.inputs.push_back({id, {shape, has_sharding ? sharding->second : Sharding{}}});
    return resize(arguments_.back(), op.shape);
  }

  void add_instruction(int id) {
    const Instruction& instruction = program_.instructions[id];
    const PaddedShape& padded_dims = padding_.padded_dims[id];
    module_.is_deterministic |= instruction.numerics.is_deterministic;
    OpContext op{function_, sizes_,      options_.platform,         instruction,
                 {},        padded_dims, capacities_of(padded_dims)};
    for (const int operand : instruction.operands) op.operands.push_back(&values_[operand]);
    if (instruction.prim == Prim::Check) report_check(id, op);

    const Tensor garbage = function_.garbage(instruction.dtype);
    Tensor result = element_count(op.shape) == 0 ? broadcast(garbage, op.shape) : emit(id, op);
    ensure(result.shape == op.shape && result.dtype == instruction.dtype, "the StableHLO for ",
           info(instruction.prim).name, " gave ", result.type());
    if (is_small_update(op)) result = stored(result);
    if (is_pinned_[id]) result = pinned(instruction, result);
    if (options_.poisons_padding) result = sizes_.mask(result, padded_dims, garbage);
    values_.push_back({result, padded_dims, uniform_dims(op)});

    for (; next_measure_ < count_of(roles_.measures) &&
           roles_.measures[next_measure_].instruction == id;
         ++next_measure_) {
      report_measure(id, has_key_window(instruction) ? emit_key_span(op) : result);
    }
  }

  Tensor emit(int id, const OpContext& op) {
    const Instruction& instruction = op.instruction;
    if (is_elementwise(instruction.prim)) return emit_elementwise(op);
    switch (instruction.prim) {
      case Prim::Input:
        return input(id, op);
      case Prim::Parameter:
        return parameter(instruction);
      case Prim::Constant:
        return function_.constant(instruction.bits, instruction.dtype);
      case Prim::SizeValue:
        return sizes_.value(instruction.sizes[0]);
      case Prim::Iota:
        return function_.iota(op.shape);
      case Prim::Broadcast:
        return broadcast(op.tensor(0), op.shape, op.attrs<BroadcastAttrs>().dims);
      case Prim::Permute:
        return transpose(op.tensor(0), op.attrs<PermuteAttrs>().order);
      case Prim::Reshape:
        return emit_reshape(op);
      case Prim::Slice:
        return emit_slice(op);
      case Prim::Reverse:
        return emit_reverse(op);
      case Prim::Check:
        return op.tensor(0);
      case Prim::Barrier:
        return stored_together({op.tensor(0), op.tensor(1)})[0];
      case Prim::Shard:
        return constrained(op.tensor(0), op.attrs<Sharding>());
      case Prim::Gather:
        return emit_gather(op);
      case Prim::Concat:
        return emit_concat(op);
      case Prim::UpdateSlice:
        return emit_update_slice(op);
      case Prim::Scatter:
        return emit_scatter(op);
      case Prim::Reduce:
        return emit_reduce(op);
      case Prim::Scan:
        return scan(op.tensor(0), op.attrs<ReduceAttrs>().combiner,
                    op.attrs<ReduceAttrs>().dims[0]);
      case Prim::NonZero:
        return emit_nonzero(op);
      case Prim::ArgSort:
        return emit_arg_sort(op);
      case Prim::MatMul:
        return emit_matmul(op);
      case Prim::Convolution:
        return emit_convolution(op);
      case Prim::ConvolutionInputGradient:
        return emit_convolution_input_gradient(op);
      case Prim::ConvolutionWeightGradient:
        return emit_convolution_weight_gradient(op);
      case Prim::Attention:
        if (const auto scale = scale_for_cudnn(op)) return emit_cudnn_attention(op, *scale);
        return emit_attention(op, key_window_of(instruction));
      case Prim::AttentionGradient: {
        const auto scale = scale_for_cudnn(op);
        several_results_[id] = scale ? emit_cudnn_attention_gradients(op, *scale)
                                     : emit_attention_gradients(op, key_window_of(instruction));
        return op.zero();
      }
      case Prim::Result:
        return several_results_.at(instruction.operands[0])[op.attrs<ResultAttrs>().index];
      case Prim::Recurrence:
      case Prim::RecurrenceGradient:
        return emit_recurrence(op);
      case Prim::Suppress:
        return emit_suppress(op);
      case Prim::PoolRegions:
        return emit_pool_regions(op);
      case Prim::PoolRegionsGradient:
        return emit_pool_regions_gradient(op);
      case Prim::SumAlignments:
        return emit_sum_alignments(op);
      default:
        fail(ErrorKind::Internal, "no StableHLO for ", info(instruction.prim).name);
    }
  }

  // Nothing unless cuDNN is to be called.
  std::optional<double> scale_for_cudnn(const OpContext& op) {
    if (!options_.may_call_cudnn || !suits_cudnn(op)) return std::nullopt;
    const double scale = as_constant(op.instruction.operands[kScale]);
    if (!std::isnormal(scale) || scale < 0) return std::nullopt;
    module_.calls_cudnn = true;
    return scale;
  }

  // The value of a scale, or NaN if this module may get several. The default is 1 / sqrt(depth).
  double as_constant(int id) {
    const Instruction& scalar = program_.instructions[id];
    switch (scalar.prim) {
      case Prim::Parameter:
        module_.fixed_parameters[scalar.argument] = options_.parameters[scalar.argument];
        return bits_to_double(options_.parameters[scalar.argument], scalar.dtype);
      case Prim::Constant:
        return bits_to_double(scalar.bits, scalar.dtype);
      case Prim::SizeValue: {
        const auto size = sizes_.fixed(scalar.sizes[0]);
        return size ? static_cast<double>(*size) : NAN;
      }
      case Prim::Cast:
        return as_constant(scalar.operands[0]);
      case Prim::Sqrt:
        return std::sqrt(as_constant(scalar.operands[0]));
      case Prim::Div:
        return as_constant(scalar.operands[0]) / as_constant(scalar.operands[1]);
      default:
        return NAN;
    }
  }

  int64_t key_window_of(const Instruction& attention) const {
    return has_key_window(attention) ? padding_.capacities.measures[next_measure_].high : 0;
  }

  void add_to_status(const Tensor& scalar) {
    status_.push_back(reshape(convert(scalar, DType::I64), {1}));
  }

  void require(const Tensor& condition) {
    all_good_ = both(all_good_, condition);
    module_.can_fail = true;
  }

  // A condition that was reported before would have failed there.
  void report_check(int id, const OpContext& op) {
    if (!checked_.insert(op.tensor(1).name).second) return;
    module_.reports.push_back({id, -1, count_of(status_)});
    for (int i = 1; i < count_of(op.operands); ++i) add_to_status(op.tensor(i));
    require(op.tensor(1));
  }

  void report_measure(int id, const Tensor& value) {
    module_.reports.push_back({id, next_measure_, count_of(status_)});
    add_to_status(value);
    if (!padding_.can_overflow[next_measure_]) return;
    const Range range = padding_.capacities.measures[next_measure_];
    require(function_.integer(range.low) <= value);
    require(value <= function_.integer(range.high));
  }

  std::vector<Tensor> outputs() {
    std::vector<Tensor> results;
    for (const int id : program_.outputs) {
      results.push_back(values_[id].tensor);
      // Left to choose, XLA would replicate any result that its tiles do not divide evenly.
      module_.result_shardings.push_back(evident_shardings_[id]);
    }
    if (!options_.donates) return results;
    const std::vector<int> donors = pair_donations(program_, padding_);
    for (int i = 0; i < count_of(donors); ++i) {
      const auto input = std::ranges::find(module_.inputs, donors[i], &Module::Input::instruction);
      if (input == module_.inputs.end() || input->layout.capacities != results[i].shape) continue;
      if (!shard_alike(*input, i)) continue;
      input->result = i;
      if (all_good_) {
        results[i] = select(all_good_, results[i], arguments_[input - module_.inputs.begin()]);
      }
    }
    return results;
  }

  // A result can take an input's memory only if both have one sharding. That also keeps a step's
  // state as it is, so that the next step needs no other module. An input from the host follows its
  // update, as an optimizer's state does that was loaded from a checkpoint.
  bool shard_alike(Module::Input& input, int result) {
    if (const std::optional<Sharding>& evident = module_.result_shardings[result]) {
      if (!options_.input_shardings.contains(input.instruction)) input.layout.sharding = *evident;
      if (input.layout.sharding != *evident) return false;
    }
    module_.result_shardings[result] = input.layout.sharding;
    return true;
  }

  std::string print(const std::vector<Tensor>& results) const {
    const int devices = options_.device_count;
    std::string arguments;
    for (size_t i = 0; i < arguments_.size(); ++i) {
      const Module::Input& input = module_.inputs[i];
      append(arguments, arguments_[i].name + ": " +
                            declared(arguments_[i], input.layout.sharding, devices, input.result));
    }
    for (const Tensor* table : {&integers_, &floats_}) {
      if (table->is_empty()) continue;
      append(arguments, table->name + ": " + declared(*table, Sharding{}, devices));
    }
    return module_text(arguments, function_, results, module_.result_shardings, devices);
  }

  const Program& program_;
  const SizeRoles& roles_;
  const Padding& padding_;
  const ModuleOptions& options_;
  const std::vector<bool> is_pinned_ = find_values_to_pin(program_);
  const std::vector<std::optional<Sharding>> evident_shardings_ =
      evident_shardings(program_, options_.marked_inputs);
  Function function_{options_.device_count};
  Sizes sizes_;
  Module module_;
  std::vector<Tensor> arguments_;
  Tensor integers_;
  Tensor floats_;
  std::vector<Padded> values_;
  std::map<int, SmallVector<Tensor>> several_results_;
  std::vector<Tensor> status_;
  std::unordered_set<std::string> checked_;
  Tensor all_good_;
  int next_measure_ = 0;
};

}  // namespace

Module emit_module(const Program& program, const SizeRoles& roles, const Padding& padding,
                   const ModuleOptions& options) {
  return ModuleWriter(program, roles, padding, options).run();
}

Module emit_rearrangement(DType dtype, const Layout& from, const Layout& to, int device_count) {
  Function function;
  const Tensor input{&function, "%input", dtype, from.capacities};
  const Tensor result = resize(input, to.capacities);
  Module module{.result_shardings = {to.sharding}};
  module.text = module_text(input.name + ": " + declared(input, from.sharding, device_count),
                            function, {result}, module.result_shardings, device_count);
  return module;
}

}  // namespace bellows::pjrt
