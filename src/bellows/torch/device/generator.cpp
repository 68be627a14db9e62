#include "bellows/torch/device/generator.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/Generator.h>

#include <cstring>

#include "bellows/ir/random.h"
#include "bellows/torch/tensor/boundary.h"

namespace bellows {
namespace {

// A seed and the number of draws since. Each draw seeds one operator.
class Generator final : public c10::GeneratorImpl {
 public:
  Generator() : GeneratorImpl(the_device(), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  uint64_t draw() const { return random_bits(random_bits(state_.seed, 1), ++state_.draws); }

  void set_current_seed(uint64_t seed) override { state_ = {seed, 0}; }
  uint64_t current_seed() const override { return state_.seed; }
  void set_offset(uint64_t offset) override { state_.draws = offset; }
  uint64_t get_offset() const override { return state_.draws; }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return state_.seed;
  }

  void set_state(const c10::TensorImpl& state) override {
    at::detail::check_rng_state(state);
    TORCH_CHECK(state.numel() == sizeof(State), "the generator's state has ", sizeof(State),
                " bytes, not ", state.numel());
    std::memcpy(&state_, state.data(), sizeof(State));
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase state = at::detail::empty_cpu({sizeof(State)}, c10::kByte);
    std::memcpy(state.mutable_data_ptr(), &state_, sizeof(State));
    return state.getIntrusivePtr();
  }

 private:
  struct State {
    uint64_t seed;
    uint64_t draws;
  };

  Generator* clone_impl() const override {
    auto* copy = new Generator();
    copy->state_ = state_;
    return copy;
  }

  mutable State state_{c10::default_rng_seed_val, 0};
};

}  // namespace

at::Generator new_generator() { return at::make_generator<Generator>(); }

const at::Generator& default_generator() {
  static const auto* generator = new at::Generator(new_generator());
  return *generator;
}

uint64_t draw_seed(const c10::GeneratorImpl* generator) {
  return static_cast<const Generator*>(generator ? generator
                                                 : default_generator().unsafeGetGeneratorImpl())
      ->draw();
}

}  // namespace bellows
