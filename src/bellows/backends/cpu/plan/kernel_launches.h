#pragma once

#include <string>
#include <unordered_map>

#include "bellows/backends/cpu/plan/plan.h"
#include "bellows/loops/stored_values.h"

namespace bellows::cpu {

/// The distinct kernels of a program.
class KernelSet {
 public:
  int add(Kernel kernel);

  std::vector<Kernel> kernels;
  std::vector<std::string> keys;

 private:
  std::unordered_map<std::string, int> ids_;
};

/// Appends the launches that compute a stored instruction that is no routine.
void add_kernel_launches(int id, StoredValues& values, KernelSet& kernels,
                         std::vector<Launch>& launches);

/// The launch that copies a stored instruction's value to a view of its shape.
Launch copy_launch(int id, const View& target, StoredValues& values, KernelSet& kernels);

}  // namespace bellows::cpu
