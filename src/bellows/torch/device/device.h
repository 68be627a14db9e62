#pragma once

#include <cstdint>

namespace at {
struct Generator;
}
namespace c10 {
struct GeneratorImpl;
}

namespace bellows {

/// Registers the device's guard, hooks and allocator with PyTorch.
void register_device();

/// Sets up the calling thread. Called for every operator.
void prepare_thread();

const at::Generator& default_generator();

/// Advances a generator of the device, or the default one if null. The caller holds the graph's
/// lock.
uint64_t draw_seed(const c10::GeneratorImpl* generator);

}  // namespace bellows
