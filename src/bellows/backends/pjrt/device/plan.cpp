#include "bellows/backends/pjrt/device/plan.h"

#include <algorithm>
#include <bit>

#include "bellows/backends/pjrt/device/device_array.h"
#include "bellows/support/memory/headroom.h"

namespace bellows::pjrt {
namespace {

// From this size on, a buffer is not kept both on the host and on the device. Smaller ones, such as
// counts and offsets, are often read back.
constexpr int64_t kLargeBufferBytes = 4 << 10;
// On a CPU a run may take its memory while it waits for its turn, so a large one does not queue.
constexpr int64_t kLargeRunBytes = 8 << 20;
// Free memory comes in pieces, and libraries need some that no figure shows.
constexpr double kUsableShare = 0.9;

}  // namespace

Plan::Plan(std::shared_ptr<Client> client, std::shared_ptr<const Program> program,
           const SizeRoles& roles, Padding padding, ModuleOptions options,
           const Arguments& arguments)
    : client_(std::move(client)),
      program_(std::move(program)),
      padding_(std::move(padding)),
      is_probe_(options.is_probe) {
  TrueSizes sizes(client_, program_, arguments.slots);
  for (int id = 0; id < count_of(program_->instructions); ++id) {
    const Instruction& instruction = program_->instructions[id];
    if (instruction.prim != Prim::Input) continue;
    const ResidentBuffer& buffer = resident(arguments.inputs[instruction.argument]);
    const Lengths shape = sizes.shape_of(id);
    const DeviceArray* array = DeviceArray::find(buffer, *client_, instruction.dtype, shape);
    if (array != nullptr && std::ranges::equal(capacities_of(padding_.padded_dims[id]),
                                               array->layout().capacities, std::less_equal<>())) {
      options.input_shapes[id] = array->layout().capacities;
    }
    if (auto sharding = required_sharding(buffer, *client_, instruction.dtype, shape)) {
      if (buffer.wanted_sharding) options.marked_inputs[id] = *sharding;
      options.input_shardings[id] = std::move(*sharding);
    }
  }
  load(roles, std::move(options));
}

void Plan::load(const SizeRoles& roles, ModuleOptions options) {
  module_ = emit_module(*program_, roles, padding_, options);
  try {
    const auto [executable, compiled] = client_->executables().load(module_);
    std::string().swap(module_.text);
    executable_ = executable;
    result_shardings_ =
        client_->executables().result_shardings(executable, count_of(module_.result_shardings));
    working_bytes_ = client_->executables().working_bytes(executable);
    was_compiled_ = compiled;
  } catch (const Error&) {
    // Which attentions cuDNN takes depends on its version and on the GPU.
    if (!module_.calls_cudnn) throw;
    options.may_call_cudnn = false;
    load(roles, std::move(options));
  }
}

bool Plan::takes(ArrayRef<Bits> parameters) const {
  return std::ranges::all_of(module_.fixed_parameters, [&](const auto& fixed) {
    return parameters[fixed.first] == fixed.second;
  });
}

bool Plan::fits(ArrayRef<int64_t> slots) const {
  return std::ranges::equal(padding_.capacities.slots, slots, contains);
}

bool Plan::fits_shardings(const Arguments& arguments) const {
  if (client_->device_count() == 1) return true;
  TrueSizes sizes(client_, program_, arguments.slots);
  return std::ranges::all_of(module_.inputs, [&](const Module::Input& input) {
    const auto required = required_sharding(resident(buffer_of(input, arguments)), *client_,
                                            program_->instructions[input.instruction].dtype,
                                            sizes.shape_of(input.instruction));
    return !required || *required == input.layout.sharding;
  });
}

bool Plan::is_bad(const Module::Report& report, ArrayRef<int64_t> status) const {
  const int64_t value = status[report.position];
  if (report.measure < 0) return value == 0;
  return !contains(padding_.capacities.measures[report.measure], value);
}

const BufferRef& Plan::buffer_of(const Module::Input& input, const Arguments& arguments) const {
  return arguments.inputs[program_->instructions[input.instruction].argument];
}

Buffers Plan::place(const Module::Input& input, const Arguments& arguments, TrueSizes& sizes,
                    Result& result) {
  const BufferRef& owner = buffer_of(input, arguments);
  ResidentBuffer& buffer = resident(owner);
  const DType dtype = program_->instructions[input.instruction].dtype;
  const Lengths shape = sizes.shape_of(input.instruction);
  // Any owner beyond the arguments and the node may be a tensor on the host.
  const int own_owners = program_->instructions[input.instruction].donated ? 1 : 2;
  const bool stays_on_host =
      element_count(shape) * byte_size(dtype) < kLargeBufferBytes || owner.owners() != own_owners;
  if (DeviceArray* array = DeviceArray::find(buffer, *client_, dtype, shape)) {
    // A read, such as for a checkpoint, has left a copy.
    if (!stays_on_host) buffer.host.reset();
    // Where the host has the elements too, another upload spares a compile.
    if (array->layout() != input.layout && !buffer.host) {
      result.compiled |= array->rearrange(input.layout);
    }
    if (array->layout() == input.layout) return array->buffers();
  }
  buffer.on_host();
  auto uploaded =
      DeviceArray::upload(client_, buffer.host, stays_on_host, dtype, shape, input.layout);
  Buffers handles = uploaded->buffers();
  buffer.device = std::move(uploaded);
  return handles;
}

// A lack of memory nearly always shows in the first run, so that one keeps its inputs unless the
// compiler's figures show that it fits.
bool Plan::risks_inputs() const {
  if (has_run_) return true;
  if (!working_bytes_) return false;
  const auto own = client_->hardware();
  const auto free_bytes =
      static_cast<double>(own ? own->free_bytes : memory_headroom() / client_->device_count());
  return static_cast<double>(*working_bytes_) <= kUsableShare * free_bytes;
}

void Plan::append_tables(const Arguments& arguments, std::vector<Buffers>& buffers) {
  std::vector<Bits> integers;
  for (const int slot : module_.integer_slots) integers.push_back(arguments.slots[slot]);
  for (const int index : module_.integer_parameters)
    integers.push_back(arguments.parameters[index]);
  if (!integers.empty()) {
    buffers.push_back(client_->upload_to_each(integers.data(), DType::I64, {count_of(integers)}));
  }
  std::vector<uint32_t> floats;
  for (const int index : module_.float_parameters) {
    floats.push_back(static_cast<uint32_t>(arguments.parameters[index]));
  }
  if (!floats.empty()) {
    buffers.push_back(client_->upload_to_each(floats.data(), DType::F32, {count_of(floats)}));
  }
}

std::unique_ptr<DeviceCopy> Plan::wrap(Buffers buffers, size_t output,
                                       const std::shared_ptr<TrueSizes>& sizes) const {
  const int instruction = program_->outputs[output];
  const PaddedShape& padded_dims = padding_.padded_dims[instruction];
  std::function<Lengths()> true_shape;
  if (std::ranges::any_of(padded_dims, &PaddedDim::is_padded)) {
    true_shape = [sizes, instruction] { return sizes->shape_of(instruction); };
  }
  return std::make_unique<DeviceArray>(
      client_, std::move(buffers), program_->instructions[instruction].dtype,
      Layout{capacities_of(padded_dims), result_shardings_[output]}, std::move(true_shape));
}

Plan::Result Plan::run(const Arguments& arguments) {
  const ExecutableHandle executable(executable_);
  const auto sizes = std::make_shared<TrueSizes>(client_, program_, arguments.slots);
  std::vector<Buffers> buffers;
  Result result;
  for (const Module::Input& input : module_.inputs) {
    buffers.push_back(place(input, arguments, *sizes, result));
  }
  std::vector<int64_t> kept;
  std::vector<const Module::Input*> given;
  const bool may_give = risks_inputs();
  for (const Module::Input& input : module_.inputs) {
    if (input.result < 0) continue;
    if (may_give && buffer_of(input, arguments).is_sole_owner()) {
      given.push_back(&input);
    } else {
      kept.push_back(&input - module_.inputs.data());
    }
  }
  append_tables(arguments, buffers);

  const int64_t working_bytes = working_bytes_.value_or(0);
  if (client_->platform() == Platform::Cpu && working_bytes >= kLargeRunBytes) client_->wait();
  client_->note_working_bytes(working_bytes);
  std::vector<Buffers> results =
      client_->execute(executable, buffers, kept, count_of(module_.result_shardings));
  for (const Module::Input* input : given) resident(buffer_of(*input, arguments)).device.reset();
  if (!has_run_) client_->wait_for_latest();
  has_run_ = true;

  if (!module_.reports.empty()) sizes->attach_status(results.back()[0], module_);
  if (module_.can_fail || is_probe_) {
    result.status = sizes->status();
    const auto is_bad_now = [&](const auto& report) { return is_bad(report, result.status); };
    if (is_probe_ || std::ranges::any_of(module_.reports, is_bad_now)) {
      for (const Module::Input* input : given) {
        const Lengths shape = sizes->shape_of(input->instruction);
        resident(buffer_of(*input, arguments)).device = std::make_unique<DeviceArray>(
            client_, results[input->result], program_->instructions[input->instruction].dtype,
            input->layout, [shape] { return shape; });
      }
      return result;
    }
  }
  for (size_t i = 0; i < program_->outputs.size(); ++i) {
    result.outputs.push_back(make_buffer(wrap(std::move(results[i]), i, sizes)));
  }
  return result;
}

}  // namespace bellows::pjrt
