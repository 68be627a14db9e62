#pragma once

namespace bellows {

/// Many kernels refuse symbols in a list of sizes, as in `torch.zeros(count)` on the CPU. This
/// gives them the values, on each thread that has held a count.
void register_size_list_kernels();

}  // namespace bellows
