#include "bellows/backends/pjrt/device/executable.h"

#include <algorithm>
#include <filesystem>
#include <list>

#include "bellows/backends/pjrt/device/device_array.h"
#include "bellows/backends/pjrt/device/plan.h"
#include "bellows/backends/pjrt/loops/changing_loops.h"
#include "bellows/backends/pjrt/padding/capacity_policy.h"
#include "bellows/runtime/reports/preparation.h"

namespace bellows::pjrt {
namespace {

constexpr size_t kMaxPlans = 32;
// Against a CPU. It goes by their memories' bandwidths, and is not measured.
constexpr double kAcceleratorSpeed = 64;
// More than any device has. XLA ends the process when its own arithmetic on sizes overflows.
constexpr double kMaxTensorBytes = 0x1p46;

// Which instructions compute from nothing but right values, given the ones that went wrong.
class Taint {
 public:
  explicit Taint(const Program& program)
      : program_(program), is_tainted_(program.instructions.size()) {}

  /// Instructions are to be asked about in order.
  bool is_right(int id) {
    for (; next_ <= id; ++next_) {
      const Instruction& instruction = program_.instructions[next_];
      const auto is_tainted = [&](int other) -> bool { return is_tainted_[other]; };
      const auto uses_tainted = [&](int term) { return names_tainted(term); };
      is_tainted_[next_] = std::ranges::any_of(instruction.operands, is_tainted) ||
                           std::ranges::any_of(instruction.after, is_tainted) ||
                           std::ranges::any_of(instruction.shape, uses_tainted) ||
                           std::ranges::any_of(instruction.sizes, uses_tainted);
    }
    return !is_tainted_[id];
  }

  void taint_users_of(int id) { is_tainted_[id] = true; }

 private:
  bool names_tainted(int id) const {
    const SizeTerm& term = program_.sizes[id];
    if (term.kind == SizeTerm::Symbol) return is_tainted_[term.left];
    return is_operation(term) &&
           (names_tainted(term.left) || (term.right != term.left && names_tainted(term.right)));
  }

  const Program& program_;
  std::vector<bool> is_tainted_;
  int next_ = 0;
};

class PjrtExecutable final : public Executable {
 public:
  PjrtExecutable(std::shared_ptr<Client> client, Program program, bool poisons_padding)
      : client_(std::move(client)),
        program_(std::make_shared<const Program>(std::move(program))),
        poisons_padding_(poisons_padding),
        // The partitioner cannot divide a call to cuDNN.
        may_call_cudnn_(client_->platform() == Platform::Cuda && client_->device_count() == 1) {}

  Outcome run(Arguments& arguments, StageTimer& /*timer*/) override {
    if (!policy_) {
      roles_ = find_size_roles(*program_, count_of(arguments.slots));
      policy_.emplace(*program_, roles_, arguments.slots,
                      client_->platform() == Platform::Cpu ? 1 : kAcceleratorSpeed);
    }
    policy_->observe_slots(arguments.slots);
    // cuDNN takes attention's scale as a constant, and one that changes must not compile each time.
    const auto is_outdated = [&](const Plan& plan) { return !plan.takes(arguments.parameters); };
    if (std::erase_if(plans_, is_outdated) > 0) may_call_cudnn_ = false;
    Outcome outcome;
    // Each attempt that does not finish learns a measure, or drops a plan.
    for (size_t attempt = 0; attempt <= 2 * roles_.measures.size() + kMaxPlans; ++attempt) {
      if (try_run(arguments, outcome)) return outcome;
    }
    fail(ErrorKind::Internal, "Bellows has a bug, please report it: no capacity held a size");
  }

 private:
  Plan* cheapest_fitting(const Arguments& arguments) {
    Plan* best = nullptr;
    for (Plan& plan : plans_) {
      // Of two that cost the same, the later one was made because it takes less memory.
      const bool is_cheaper = !best || plan.padding().work <= best->padding().work;
      if (is_cheaper && plan.fits(arguments.slots) && plan.fits_shardings(arguments)) best = &plan;
    }
    return best;
  }

  bool try_run(const Arguments& arguments, Outcome& outcome) {
    std::erase_if(plans_, [](const Plan& plan) { return !plan.is_loaded(); });
    Plan* plan = cheapest_fitting(arguments);
    std::optional<Padding> padding = plan ? policy_->review(plan->padding()) : policy_->choose();
    const bool is_probe = !plan && !padding;
    if (is_probe) padding = policy_->choose_for_probe();
    const int largest = (padding ? *padding : plan->padding()).largest;
    std::optional<Plan> probe;
    bool is_compiling = true;
    try {
      if (padding) {
        const Preparation preparing;
        if (!is_probe) check_size(*padding);
        const ModuleOptions settings{.platform = client_->platform(),
                                     .device_count = client_->device_count(),
                                     .may_call_cudnn = may_call_cudnn_,
                                     .is_probe = is_probe,
                                     .donates = true,
                                     .poisons_padding = poisons_padding_,
                                     .parameters = arguments.parameters};
        Plan made(client_, program_, roles_, std::move(*padding), settings, arguments);
        outcome.planned = true;
        outcome.compiled |= made.was_compiled();
        plan = is_probe ? &probe.emplace(std::move(made)) : &keep(std::move(made));
      }
      is_compiling = false;
      Plan::Result result = plan->run(arguments);
      outcome.compiled |= result.compiled;
      outcome.outputs = std::move(result.outputs);
      return result.status.empty() || read_status(*plan, result.status, outcome, is_probe);
    } catch (const Error& error) {
      const bool is_compile_error = is_compiling && error.kind() != ErrorKind::OutOfMemory;
      outcome.failure =
          Failure{.instruction = is_compile_error ? Failure::kAll : largest, .error = error};
      return true;
    }
  }

  static void check_size(const Padding& padding) {
    if (padding.largest_bytes <= kMaxTensorBytes) return;
    fail(ErrorKind::OutOfMemory, "the PJRT device has too little memory for a tensor of ",
         padding.largest_bytes, " bytes");
  }

  Plan& keep(Plan plan) {
    if (plans_.size() == kMaxPlans) plans_.pop_front();
    return plans_.emplace_back(std::move(plan));
  }

  // Whether the execution stands. The first bad report decides, since the later ones may follow
  // from it. A plan that has overflowed is dropped.
  bool read_status(const Plan& plan, ArrayRef<int64_t> status, Outcome& outcome, bool is_probe) {
    std::optional<Taint> taint;
    for (const Module::Report& report : plan.reports()) {
      const bool is_bad = plan.is_bad(report, status);
      if (is_bad && report.measure < 0 && !taint) {
        const int details = count_of(program_->instructions[report.instruction].operands) - 2;
        outcome.failure = {report.instruction, status.slice(report.position + 1, details).vec()};
        return true;
      }
      if (is_bad && !taint) taint.emplace(*program_);
      const bool is_right = !taint || taint->is_right(report.instruction);
      if (is_right && report.measure >= 0) {
        policy_->observe_measure(report.measure, status[report.position]);
      }
      if (is_bad) taint->taint_users_of(report.instruction);
    }
    if (taint) std::erase_if(plans_, [&](const Plan& other) { return &other == &plan; });
    return !taint && !is_probe;
  }

  std::shared_ptr<Client> client_;
  std::shared_ptr<const Program> program_;
  bool poisons_padding_;
  bool may_call_cudnn_;
  SizeRoles roles_;
  std::optional<CapacityPolicy> policy_;
  std::list<Plan> plans_;
};

class PjrtBackend final : public Backend, public HardwareSource, public ShardSource {
 public:
  PjrtBackend(Options options, const std::string& plugin_path, std::string hardware,
              int device_count)
      : options_(std::move(options)),
        plugin_path_(std::filesystem::absolute(plugin_path)),
        hardware_(std::move(hardware)),
        claimed_devices_(device_count) {
    // libtpu must find its variables set when it is loaded, and the rank may not be known yet.
    if (hardware_ != "TPU") const Plugin validated(plugin_path);
  }

  PassTarget pass_target() const override {
    return {.sorts_whole_operands = true,
            .multiplies_narrow_floats = true,
            .avoids_float64 = true,
            .merges_equal_work = true};
  }

  std::unique_ptr<Executable> prepare(Program program) override {
    return loops_.prepare(std::move(program));
  }

  void wait() override {
    if (client_) client_->wait();
  }

  std::optional<Hardware> hardware() override { return open_client()->hardware(); }

  DeviceMemory* device_memory() override { return client_ ? client_->device_memory() : nullptr; }

  int device_count() override {
    return claimed_devices_ == kAllDevices ? open_client()->device_count() : claimed_devices_;
  }

  Sharding sharding_of(const ResidentBuffer& buffer, DType dtype,
                       ArrayRef<int64_t> shape) override {
    return required_sharding(buffer, *open_client(), dtype, Lengths(shape)).value_or(Sharding{});
  }

  std::vector<DeviceShard> read_shards(ResidentBuffer& buffer, DType dtype,
                                       ArrayRef<int64_t> shape) override {
    const Layout wanted{Lengths(shape), sharding_of(buffer, dtype, shape)};
    DeviceArray* array = DeviceArray::find(buffer, *client_, dtype, wanted.capacities);
    if (array == nullptr || array->layout().sharding != wanted.sharding) {
      buffer.on_host();
      auto uploaded =
          DeviceArray::upload(client_, buffer.host, true, dtype, wanted.capacities, wanted);
      array = uploaded.get();
      buffer.device = std::move(uploaded);
    }
    std::vector<DeviceShard> shards(client_->device_count());
    for (int device = 0; device < count_of(shards); ++device) {
      shards[device] = array->download_shard(device);
    }
    return shards;
  }

 private:
  // Opened this late, so that a process that only imports Bellows claims no device, and may fork.
  const std::shared_ptr<Client>& open_client() {
    if (!client_) {
      const DeviceClaim claim(hardware_, claimed_devices_);
      client_ = std::make_shared<Client>(plugin_path_, claim, options_.cache_dir);
    }
    return client_;
  }

  Options options_;
  std::string plugin_path_;
  std::string hardware_;
  int claimed_devices_;
  std::shared_ptr<Client> client_;
  ChangingLoops loops_{[this](Program program) {
    return std::make_unique<PjrtExecutable>(open_client(), std::move(program), options_.check);
  }};
};

}  // namespace

std::unique_ptr<Backend> make_backend(const Options& options, const std::string& plugin_path,
                                      const std::string& hardware, int device_count) {
  return std::make_unique<PjrtBackend>(options, plugin_path, hardware, device_count);
}

}  // namespace bellows::pjrt
